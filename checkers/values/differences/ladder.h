#pragma once

#include "checkers/values/differences/slopes.h"

namespace gradcheck {

/// Measures the slopes of a subject's forward function.
class Differencer {
 public:
  explicit Differencer(const Subject& measured) : subject(measured), tuning(measured) {}

  /// One central difference for each direction, bounded by a model of rounding and not by measurement.
  /// Agreement within that bound is good evidence; a mismatch is none. An output that stays put
  /// has no error, but may have absorbed a slope of up to `absorbed_by_a_glance`.
  [[nodiscard]] std::vector<Slopes> glance(std::span<const Direction> directions) const {
    return start_glance(directions)();
  }
  [[nodiscard]] Slopes glance(const Direction& direction) const {
    return std::move(glance(std::span(&direction, 1))[0]);
  }
  /// For a caller who has other things to do meanwhile.
  [[nodiscard]] Later<std::vector<Slopes>> start_glance(std::span<const Direction> directions) const;

  /// Like a glance, from central differences at `step` and at twice that, which cancels the curvature.
  [[nodiscard]] Slopes second_look(const Direction& direction, double step) const;
  /// A glance with another step.
  [[nodiscard]] Slopes look(const Direction& direction, double step) const;

  /// Central differences on a ladder of steps, extrapolated, with measured noise.
  Slopes ladder(const Direction& direction) { return climb(direction, 0, nullptr, nullptr); }
  /// The limit of the slope from one side (+1 or -1). It does not use the value at x, so a jump there does no
  /// harm.
  Slopes one_sided(const Direction& direction, int side) { return climb(direction, side, nullptr, nullptr); }
  /// Central differences that start at a step of 1, for a direction that is only a few ulps long.
  Slopes close_up(const Direction& direction, int rungs) {
    return climb(direction, 0, 1, rungs, nullptr, nullptr);
  }
  /// The weighted slope that each window of the ladder sees, finest first.
  std::vector<Estimate> windows(const Direction& direction, const Tensor& weights);

  [[nodiscard]] double absorbed_by_a_glance() const {
    return model::noise_margin * tuning.eps * subject.y_sizes.largest / tuning.glance_step;
  }
  [[nodiscard]] double finest_step(const Direction& direction) const;
  [[nodiscard]] int rungs(const Direction& direction) const;
  [[nodiscard]] Move random_move(int place, Elements elements, std::uint64_t seed) const {
    return {place, std::move(elements), seed, tuning.ladder_bits};
  }

  /// From now on, every output counts as this noisy at least.
  void allow_for(double noise) { tuning.tiny = std::max(tuning.tiny, noise); }

  const Subject& subject;
  Tuning tuning;
  Tensor inner_noise;  ///< If present: a rounding of each output that a ladder adds to that of its size.
  bool has_flat_pieces = false;  ///< One has been shown to be no rounding, however short it is.
  bool looks_for_kinks = false;  ///< Whether a glance says `is_rough`, which takes another pass.

 private:
  Slopes climb(const Direction& direction, int side, const Tensor* weights, std::vector<Estimate>* windows);
  Slopes climb(const Direction& direction, int side, double finest, int rungs, const Tensor* weights,
               std::vector<Estimate>* windows);
  [[nodiscard]] std::vector<Slopes> slopes_between(const Tensors& ends) const;
  /// The size of the largest element that moves, up to 1.
  [[nodiscard]] double input_scale(const Direction& direction) const;

  /// The size of the stairs that outputs have been seen to move in, where their dtype does not explain
  /// them. An output that stays flat may be hiding a slope below it.
  double quantum_ = 0;
  double inner_eps_ = 0;  ///< Of the narrowest dtype that the op has been seen to compute in.
};

}  // namespace gradcheck
