#pragma once

#include "checkers/numeric/direction.h"

namespace gradcheck {

/// The constants of the method for one precision. docs/method.md gives their reasons.
struct Tuning {
  explicit Tuning(DType precision);

  double eps;
  double tiny;
  int ladder_bits;  ///< Random bits in a step size that the finest rung must keep.
  int glance_bits;
  double glance_step;
  double glance_bias;  ///< The relative error allowed to one central difference.
  double bias;         ///< A relative mismatch that rounding or a solver's tolerance can explain.
  double fine_enough;  ///< A resolution that is not worth more work.
  double coarsest;     ///< The largest bound, relative to the whole gradient, that still means something.
};

/// J * v for every output, each with its error bound.
struct Slopes {
  struct Step {
    Index output;
    double value;
    double bound;
  };

  Tensor value;
  Tensor bound;
  bool moved = false;
  bool jumps = false;
  /// Outputs that are flat here but jump nearby, as `floor` does, are given slope 0 above. These are
  /// their slopes if the jumps are coarse rounding instead, which a conviction must allow for.
  std::vector<Step> if_rounding = {};
};

/// w . J * v, with its error bound.
struct Estimate {
  double value = 0;
  double worst_case = 0;  ///< The 1-norm of the weighted bounds.
  double likely = 0;      ///< Their 2-norm, times a margin. Valid because the signs of w are random.
  double size = 0;        ///< The 2-norm of the terms.

  [[nodiscard]] double bound() const { return std::min(worst_case, likely); }
};

Estimate weigh(const Slopes& slopes, const Tensor& weights);

/// The weights, each scaled by a power of two so that every output has about the same error: then
/// huge outputs cannot hide small ones. Absent if the errors differ by less than `spread`.
Tensor whiten(const Tensor& weights, const Slopes& slopes, const Tuning& tuning, double spread);

}  // namespace gradcheck
