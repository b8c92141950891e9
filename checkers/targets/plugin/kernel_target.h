#pragma once

#include "checkers/targets/plugin/kernel_pass.h"

namespace gradcheck {

/// What a library or a linked harness defines.
struct Plugin {
  const gradcheck_plugin* kernels;
  const gradcheck_traits_list* traits = nullptr;
  std::string file_name = {};
};

/// A plugin's kernels, called in this process: inside the plugin worker, or a linked fuzz harness.
class KernelTarget : public Target {
 public:
  /// Each query runs once in each placement. Throws TargetUnavailable for a plugin that is not usable.
  KernelTarget(const Plugin& plugin, std::vector<Placement> placements);

  const TargetInfo& info() override { return info_; }
  Loaded load(const Case& loaded) override;
  std::vector<Answer> run(const Request& request) override;
  std::optional<std::string> script(const Request& request, const std::string& assertion) override;

  /// Takes the kernels of a float64 build of the same source.
  void add_oracles(const KernelTarget& wide);
  /// One forward and one backward pass, which is all that a sanitizer needs.
  /// The answer has the outputs and any failure.
  [[nodiscard]] Answer exercise(const Case& made) const;
  [[nodiscard]] const Kernel& kernel(const std::string& name) const { return kernels_.at(name); }

 private:
  void adopt(const gradcheck_traits& traits);
  [[nodiscard]] Answer answer(const Request& request, const Query& query, Placement placement) const;
  [[nodiscard]] Answer answer_for_far_rows(const Request& request, const Query& query) const;

  std::vector<Placement> placements_;
  Kernels kernels_;
  Kernels wide_kernels_;
  std::string file_name_;
  TargetInfo info_;
  const Case* case_ = nullptr;
};

}  // namespace gradcheck
