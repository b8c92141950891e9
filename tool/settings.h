#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkers/case/option_table.h"
#include "tool/report/report.h"

namespace gradcheck {

struct Caller;

/// The command line.
struct Settings : RunOptions {
  std::string command;
  std::vector<std::string> paths;
  std::vector<std::string> ops;
  std::vector<std::string> cases;
  std::vector<std::string> after;

  std::optional<Index> runs;
  int jobs = 0;  ///< 0 for all cores.
  bool bad_indices = false;

  Format format = Format::text;
  std::string output;
  std::string baseline;
  bool update_baseline = false;
  bool prune_baseline = false;
  std::optional<Shard> shard;
  bool strict = false;
  bool verbose = false;
  bool timings = false;

  std::optional<double> time;
  std::vector<std::string> skip;  ///< Of a search, which takes more names than those of ways.
  std::string findings = "findings";
  bool markdown = false;

  const Caller* caller = nullptr;  ///< For a command that the Python package has sent.

  std::string op_options;
  std::optional<Index> step;  ///< The optimizer step that `watch` checks.
  // The pytest plugin is `watch` from the inside, and asks for these two parts of it.
  bool prints_settings = false;
  std::string collect;

  /// Whether --case or --op leaves out cases that the run would otherwise have.
  [[nodiscard]] bool has_filter() const {
    return !cases.empty() || (!ops.empty() && (!paths.empty() || command == "audit"));
  }
};

/// Returns an exit code if there is nothing more to do, as after `--help` or a bad flag.
std::optional<int> parse_command_line(int argc, char** argv, Settings& settings);

/// The flags that a rerun of one case needs, each with a space before it.
std::string flags_for_rerun(const Settings& settings);

}  // namespace gradcheck
