#pragma once

#include "checkers/values/differences/probe.h"

namespace gradcheck {

/// Settles one input, or a band of its small entries, by a few central differences in float64. It never
/// convicts.
class Glances {
 public:
  /// `resolves_small_steps` is shared by a subject's inputs: some output has followed a small step, so one
  /// that stays flat is flat, and not coarsely rounded.
  Glances(Differencer& differencer, Prober& prober, const Trial& base, int place, bool& resolves_small_steps)
      : differencer_(differencer),
        subject_(differencer.subject),
        tuning_(differencer.tuning),
        prober_(prober),
        yardstick_(prober.yardstick),
        base_(base),
        place_(place),
        resolves_small_steps_(resolves_small_steps) {}

  /// A glance, and a second look where that is likely to settle what the glance did not.
  Probe look_at(const Elements& elements, bool is_whole);
  /// Whether the probe settles its elements as finely as a glance can,
  bool settles(const Probe& probe, bool is_whole);
  /// or, where calls are dear or the op is only an oracle, well enough.
  bool settles_coarsely(const Probe& first, bool is_whole);
  /// Where some elements lie on a kink or next to one, as in a long sort, short looks can settle the others.
  /// Returns those that are left.
  Elements crossing_a_kink(const Probe& first, Random& random);

  /// What cancellation leaves of an entry that is zero.
  [[nodiscard]] double noise_of_a_zero() const;
  /// The error in an entry that `tolerance` and `accuracy` admit.
  [[nodiscard]] double forgiven() const { return tuning_.forgiven * yardstick_.forgivable; }
  [[nodiscard]] bool is_forgiven(double bound) const { return bound <= forgiven() && forgiven() > 0; }

  double worst_bound = 0;  ///< Of all that has been settled.

 private:
  [[nodiscard]] bool is_noise(const Probe& probe) const;
  [[nodiscard]] bool suffices(const Probe& probe, bool is_whole);
  bool accepts_coarsely(const Probe& look, bool is_whole);
  bool accept(const Probe& probe, bool is_whole);

  Differencer& differencer_;
  const Subject& subject_;
  const Tuning& tuning_;
  Prober& prober_;
  const Yardstick& yardstick_;
  const Trial& base_;
  int place_;
  bool& resolves_small_steps_;
};

}  // namespace gradcheck
