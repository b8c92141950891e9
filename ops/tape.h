#pragma once

#include <array>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "ops/tensor.h"

// Reverse-mode differentiation. Pullbacks are written with kernels that record themselves, so a
// gradient can be differentiated again.
namespace gradcheck {

/// Dense, or row-sparse: slice k of `values` adds to row `rows[k]`, and a negative row is dropped.
struct Gradient {
  Gradient() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): most pullbacks return a plain tensor.
  Gradient(Tensor dense) : values(std::move(dense)), shape(values.shape()) {}
  Gradient(Tensor slices, Tensor slice_rows, Index row_width, const Shape& dense_shape)
      : values(std::move(slices)), rows(std::move(slice_rows)), width(row_width), shape(dense_shape) {}

  /// False when a target returned no gradient, which is not the same as zeros.
  explicit operator bool() const { return static_cast<bool>(values); }
  [[nodiscard]] bool is_sparse() const { return static_cast<bool>(rows); }
  [[nodiscard]] Tensor dense() const;

  Tensor values;
  Tensor rows;
  Index width = 0;
  Shape shape;
};

using Gradients = std::vector<Gradient>;

/// What a pullback may use. An intermediate of the forward pass is a constant to the tape and
/// would silently lose the second derivative, so none is offered.
struct Backward {
  int input;  ///< The input whose gradient is wanted.
  std::span<const Tensor> x;
  const Tensor& y;
  const Tensor& dy;
};

/// How a tensor was made. The base class is a leaf, which has no inputs.
struct Origin {
  virtual ~Origin() = default;
  [[nodiscard]] virtual std::span<const Tensor> inputs() const { return {}; }
  [[nodiscard]] virtual Gradient pullback(const Backward& /*backward*/) const { return {}; }
};

/// Holds its rule and its inputs in place, so that recording a kernel is one allocation.
template <class Rule, class Storage>
class KernelOrigin final : public Origin {
 public:
  template <class... Inputs>
  explicit KernelOrigin(Rule rule, const Inputs&... inputs) : rule_(std::move(rule)), inputs_{inputs...} {}
  [[nodiscard]] std::span<const Tensor> inputs() const override { return inputs_; }
  [[nodiscard]] Gradient pullback(const Backward& backward) const override { return rule_(backward); }

 private:
  Rule rule_;
  Storage inputs_;
};

/// Starts a tape at `x`. Integer and boolean tensors have no gradient and are refused.
Tensor track(const Tensor& x);

bool is_recording();

/// Returns `y`, noting how to differentiate it if any input is tracked.
template <class Rule, class... Inputs>
Tensor record(Tensor y, const Rule& pullback, const Inputs&... inputs) {
  using Made = KernelOrigin<Rule, std::array<Tensor, sizeof...(inputs)>>;
  if ((inputs.origin() || ...) && is_recording()) y.set_origin(std::make_shared<Made>(pullback, inputs...));
  return y;
}

/// The same for a list of inputs.
template <class Rule>
Tensor record(Tensor y, const Rule& pullback, const Tensors& inputs) {
  const auto is_tracked = [](const Tensor& input) { return input.origin() != nullptr; };
  if (std::ranges::any_of(inputs, is_tracked) && is_recording())
    y.set_origin(std::make_shared<KernelOrigin<Rule, Tensors>>(pullback, inputs));
  return y;
}

enum class Differentiable : bool { no, yes };

/// The gradients of sum(outputs[k] * dys[k]) for tracked `inputs`. An absent dy counts as zero.
Gradients backward(const Tensors& outputs, const Tensors& dys, const Tensors& inputs,
                   Differentiable again = Differentiable::no);

/// Forward mode: how each output moves when the tracked `inputs` move along `tangents`. Absent for an output
/// of integers.
Tensors push_forward(const Tensors& outputs, const Tensors& inputs, const Tensors& tangents);

}  // namespace gradcheck
