#pragma once

#include <memory>
#include <optional>

#include "checkers/case/case_reader.h"
#include "checkers/io/json_writer.h"
#include "checkers/targets/process/child_process.h"
#include "tool/settings.h"

namespace gradcheck {

/// The hidden first argument that makes this program the worker of a plugin.
constexpr std::string_view plugin_worker_argument = "--serve-plugin";

/// The sources of the adapters, as JSON objects of file name and text, embedded at build time.
extern const char* const python_adapter;
extern const char* const python_package;
extern const char* const node_adapter;

/// What `--target` names, once for each thread. It also sets the number of threads.
class Targets {
 public:
  /// Starts the first worker. Throws TargetUnavailable.
  explicit Targets(const Settings& settings);

  Target& mine();
  /// As `parallel_for`, but a thread starts its worker only if the work that is left will outlast that.
  void for_each_case(Index count, const std::function<void(Index)>& body);
  [[nodiscard]] const TargetInfo& info() const { return info_; }
  /// Whether it is native code of the user's or ours, as opposed to a framework.
  [[nodiscard]] bool is_native() const { return is_native_; }
  [[nodiscard]] ReadOptions read_options() const;

  /// Gives a framework the ops of its suites and tables too. That takes seconds, so it is done on demand,
  /// while no other thread uses a target.
  void open_suites();
  /// The reply of the calling thread's worker, if that is one of our adapters. Throws TargetLost.
  Json ask(const JsonOut& request);

 private:
  [[nodiscard]] bool has_adapter() const { return launch_ && !launch_->attachment.empty(); }

  const Settings& settings_;
  std::optional<Launch> launch_;
  bool is_native_ = true;
  std::vector<std::unique_ptr<Target>> targets_;
  TargetInfo info_;
  Seconds start_up_{0};  ///< What the first worker took.
};

}  // namespace gradcheck
