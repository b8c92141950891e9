#pragma once

#include "checkers/targets/plugin/kernel_call.h"

namespace gradcheck {

using Kernels = std::map<std::string, Kernel, std::less<>>;

/// A case's nodes at one point: forward through their kernels, then backward any number of times.
class KernelPass {
 public:
  KernelPass(const Kernels& kernels, const Case& loaded, const Request& request, Placement placement)
      : kernels_(kernels), case_(loaded), request_(request), placement_(placement) {}

  /// These three do nothing once `answer` holds a failure.
  void forward(const Point& point);
  void backward(const Tensors& dys);
  void push_forward(const Tensors& tangents);
  /// After a backward pass: whether each kernel that says so really adds into its gradients.
  void check_accumulation();
  [[nodiscard]] std::vector<std::string> mutated() const;
  [[nodiscard]] bool has_touched_other_rows() const {
    return std::ranges::any_of(calls_, &KernelCall::has_touched_other_rows);
  }

  Answer answer;

 private:
  struct Step {
    const Kernel* kernel;
    Tensors arguments;
    Tensors dys = {};
    std::vector<bool> wanted = {};
  };

  [[nodiscard]] std::optional<Failure> find_overwritten_gradient(std::size_t node) const;

  const Kernels& kernels_;
  const Case& case_;
  const Request& request_;
  Placement placement_;
  std::vector<std::unique_ptr<KernelCall>> calls_;
  std::vector<Step> steps_;
  std::vector<bool> needed_;  ///< By slot: whether its gradient is.
};

}  // namespace gradcheck
