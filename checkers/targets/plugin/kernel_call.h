#pragma once

#include <deque>

#include "checkers/targets/include/gradcheck_plugin.h"
#include "checkers/targets/plugin/kernel_buffer.h"
#include "checkers/targets/target.h"

namespace gradcheck {

constexpr std::int32_t plugin_dtype(DType dtype) { return 1 << static_cast<int>(dtype); }

/// One node's arguments as a plugin sees them, in buffers of their own.
class KernelCall {
 public:
  KernelCall(const gradcheck_kernel& kernel, const Node& node, Tensors arguments, Placement placement);

  /// Sizes the outputs. It must succeed before anything else is called.
  std::optional<Failure> describe_outputs();
  std::optional<Failure> forward();
  /// Fills the outputs with zeros, in place of a forward pass.
  void skip_forward();
  std::optional<Failure> backward(const Tensors& dys, const std::vector<bool>& wanted);

  [[nodiscard]] Tensors outputs() const;
  /// Absent unless it was wanted.
  [[nodiscard]] Tensor gradient(std::size_t argument) const;
  /// The parameters, and `dy`, whose memory the kernel changed.
  [[nodiscard]] std::vector<std::string> mutated() const;
  [[nodiscard]] const gradcheck_call& raw() const { return call_; }

 private:
  gradcheck_tensor holding(const char* name, const Tensor& values);
  gradcheck_tensor poisoned(const char* name, const Shape& shape, DType dtype);
  std::optional<Failure> invoke(gradcheck_function function, Failure::Kind kind);

  const gradcheck_kernel& kernel_;
  const Node& node_;
  Tensors arguments_;
  Tensors dy_values_;
  Placement placement_;
  std::deque<KernelBuffer> buffers_;
  std::deque<std::vector<std::int64_t>> attribute_integers_;
  std::vector<gradcheck_attr> attributes_;
  std::vector<gradcheck_tensor> inputs_, outputs_, dys_, gradients_;
  gradcheck_call call_{};
};

}  // namespace gradcheck
