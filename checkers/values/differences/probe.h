#pragma once

#include "checkers/values/differences/conviction.h"
#include "checkers/values/differences/foresight.h"

namespace gradcheck {

/// What the entries of one gradient are measured against. Entries count in units of their element's scale.
struct Yardstick {
  /// `mean_weight` is the size of a typical entry of dy.
  Yardstick(const Subject& subject, const Claim& claim, int place, double mean_weight);

  /// The resolution that a bound on a probe's mismatch amounts to.
  [[nodiscard]] Resolution resolution(double bound) const;
  /// The same as a share of the typical entry or, for a zero gradient, of the outputs.
  [[nodiscard]] double coarseness(double bound) const;

  double largest = 0;
  double typical = 0;  ///< The root mean square of the entries that are not zero.
  double largest_unscaled = 0;
  /// What a tolerance is a share of in a probe: `largest`, unless large elements would excuse small ones.
  double forgivable = 0;
  double weight = 0;
  double output_scale = 0;
  bool all_finite = true;
};

/// One comparison of the claimed with the measured slope along a random direction. It never convicts.
struct Probe {
  Elements elements;
  double gap = 0;
  double bound = 0;
  double claim_size = 0;
  Tensor mismatched_under = {};  ///< The weights under which it disagreed, if it did.
  bool moved = false;
  bool on_a_stair = false;
  bool is_lenient = false;  ///< Its gap is beyond rounding, but too small to matter.
  /// The size that the claim would have if the outputs' terms did not happen to cancel.
  double slope_size = 0;
  Direction direction = {};
  double lean = 0;    ///< The gap, with its sign.
  double unseen = 0;  ///< A slope that an output which stayed put could be hiding.

  [[nodiscard]] bool mismatches() const { return static_cast<bool>(mismatched_under); }
};

class Prober {
 public:
  Prober(Differencer& differencer, Foresight& foresight, const Trial& base, int place, double mean_weight,
         std::uint64_t seed)
      : yardstick(differencer.subject, base.claims[place], place, mean_weight),
        differencer_(differencer),
        foresight_(foresight),
        base_(base),
        place_(place),
        glance_seed_(~seed),
        random_(seed) {}

  Probe glance(const Elements& elements);
  /// The direction of the glance with this number, so that it can be measured ahead, along with others.
  [[nodiscard]] Direction direction_of_glance(std::size_t number, const Elements& elements) const;
  /// Along a direction that may move other inputs too.
  [[nodiscard]] Probe glance_along(const Direction& direction) const {
    return compare_glance(direction, foresight_.glance(direction), differencer_.tuning.glance_step);
  }
  Probe look_along(const Direction& direction, double step) const {
    return compare_glance(direction, differencer_.look(direction, step), step);
  }
  Probe second_look(const Elements& elements, double step);
  /// Follows a glance that mismatched with ever shorter steps, which cross fewer kinks and feel less
  /// curvature. Nothing if the gap lasts, as a fault's does, or if the steps become too short to show it.
  std::optional<Probe> closer_look(Probe last);
  /// Whether a glance's mismatch is the same with a shorter step, and the claim runs straight over both. Then
  /// the claim does not add up to the change of the outputs, whatever the very shortest steps show.
  [[nodiscard]] bool is_beyond_curvature(const Probe& glance) const;
  Probe climb(const Elements& elements);
  /// Follows the larger mismatch down to one element, with two calls for each half.
  Index descend(Elements elements, const Tensor& weights);

  const Yardstick yardstick;
  /// Probes first allow for rounding alone. This is set once an op has shown a harmless smooth bias.
  bool allows_bias = false;

 private:
  [[nodiscard]] Probe compare(const Direction& direction, const Slopes& slopes, double bias,
                              double spread = 1) const;
  [[nodiscard]] Probe compare_glance(const Direction& direction, const Slopes& slopes, double step) const;

  Differencer& differencer_;
  Foresight& foresight_;
  const Trial& base_;
  int place_;
  std::uint64_t glance_seed_;
  std::size_t glances_ = 0;
  double telling_step_ = 0;  ///< At which a mismatch has lasted.
  Random random_;
};

}  // namespace gradcheck
