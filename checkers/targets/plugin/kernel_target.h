#pragma once

#include "checkers/targets/plugin/kernel_call.h"

namespace gradcheck {

/// A plugin's kernels, called in this process: inside the plugin worker, or a linked fuzz harness.
class KernelTarget : public Target {
 public:
  /// Each query runs once in each placement. Throws TargetUnavailable for a plugin that is not usable.
  KernelTarget(const gradcheck_plugin* plugin, std::vector<Placement> placements);

  const TargetInfo& info() override { return info_; }
  Loaded load(const Case& loaded) override;
  std::vector<Answer> run(const Request& request) override;
  std::optional<std::string> script(const Request& request, const std::string& assertion) override;

 private:
  [[nodiscard]] Answer answer(const Request& request, const Query& query, Placement placement) const;

  std::vector<Placement> placements_;
  std::map<std::string, const gradcheck_kernel*> kernels_;
  TargetInfo info_;
  const Case* case_ = nullptr;
};

}  // namespace gradcheck
