#pragma once

#include <limits>

#include "checkers/values/differences/direction.h"

namespace gradcheck {

/// The error model, looked up for one subject.
struct Tuning {
  explicit Tuning(const Subject& subject);

  /// For the oracle of an op in that dtype.
  void relax_for(DType served);

  double eps;
  double tiny;  ///< The rounding of an output that is nearly zero.
  int ladder_bits;
  int glance_bits;
  double glance_step;
  double glance_bias;
  double bias;
  double fine_enough;
  double coarsest;
  double solver_error;  ///< The share of an output that its slope may be off by.
  double forgiven;      ///< The share of a gradient's largest entry that is no error.
  double goal = 0;      ///< A resolution beyond which a mismatch is not worth following.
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
  /// The reverse: where fine stairs were taken for rounding, all slopes if the stairs are meant.
  std::shared_ptr<const Slopes> if_flat = {};
  /// Even the finest steps do not follow a smooth curve.
  bool is_rough = false;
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
