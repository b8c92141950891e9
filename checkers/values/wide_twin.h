#pragma once

#include "checkers/values/differences/conviction.h"

namespace gradcheck {

/// A finding unless the outputs have the expected number, shapes and kinds.
std::optional<Finding> compare_shapes(const Subject& tested, const Tensors& expected);

/// The same function in a wider dtype, at the same values: the float64 reference, or the target itself.
/// A mismatch counts only beyond what rounding in the narrower dtype can do, which is measured by
/// running the wide function on slightly disturbed values.
class WideTwin {
 public:
  /// A `margin` above 1 allows for arithmetic inside the op that the disturbances cannot reach.
  WideTwin(Subject wide, std::string source, double margin, std::uint64_t seed)
      : exact(std::move(wide)), source_(std::move(source)), margin_(margin), seed_(seed) {}

  [[nodiscard]] std::optional<Finding> compare_outputs(const Subject& tested, DType precision) const;
  /// `is_verified` says that the twin is the same code, and has passed differences.
  [[nodiscard]] Assessment compare_gradients(const Subject& tested, const Trial& trial,
                                             bool is_verified = false) const;

  /// A pass, if every entry is so near `truth` that no way of judging the narrow dtype could convict it.
  [[nodiscard]] std::optional<Assessment> pass_if_close(const Subject& tested, const Trial& trial,
                                                        const Claims& truth) const;

  /// How far rounding in `precision` moves each entry of the flat outputs, or of each gradient.
  [[nodiscard]] Tensor output_spread(DType precision) const;
  [[nodiscard]] Tensors gradient_spread(const Tensor& weights, DType precision) const;

  Subject exact;

 private:
  /// Passes that reuse a rounded output, such as 1 - y * y, have an absolute error.
  [[nodiscard]] double absolute_allowance(DType precision) const;
  [[nodiscard]] Point disturbed_inputs(double size, std::uint64_t seed) const;
  [[nodiscard]] Claims disturbed_gradient(const Subject& subject, Point point, const Tensor& weights,
                                          double size, std::uint64_t seed) const;

  std::string source_;
  double margin_;
  std::uint64_t seed_;
};

}  // namespace gradcheck
