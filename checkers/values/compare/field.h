#pragma once

#include <cmath>

#include "checkers/outcome.h"
#include "checkers/values/compare/noise.h"

namespace gradcheck {

/// A trial with a dy under which small faults add up.
struct TellingTrial : Trial {
  std::string_view kind = {};  ///< What dy is like. Empty for the one that a pass rests on.
  std::optional<Way> way = {};
};

/// One output or gradient of the op beside the oracle's, with the deviation that rounding gives each
/// entry.
class Field {
 public:
  struct Setting {
    Basis basis;
    double natural;          ///< As in a Centre.
    double weight;           ///< A typical entry of dy, or 1 for an output.
    double plain_error = 0;  ///< The root mean square error of a named oracle in the op's dtype.
  };

  /// An entry of `expected` that is NaN is not known. The noise may have no samples.
  Field(const Subject& tested, Tensor claimed, Tensor expected, Noise measured, const Setting& setting);

  /// The resolution, if every entry is within the least bound that a field would give it. It makes none.
  static std::optional<Resolution> closeness(const Subject& tested, const Claim& claimed,
                                             const Claim& expected, const Setting& setting);

  [[nodiscard]] Index size() const { return got.size(); }
  /// What is left of a difference after the spec's `tolerance` and `accuracy`.
  [[nodiscard]] double unforgiven(double gap) const { return gap - std::clamp(gap, -forgiven, forgiven); }
  [[nodiscard]] double error(Index i) const { return unforgiven(got.floats()[i] - truth.floats()[i]); }
  /// Whether the entry has a true value that fits in the dtype,
  [[nodiscard]] bool fits(Index i) const { return std::abs(truth.floats()[i]) < top_; }
  /// and lies on no kink.
  [[nodiscard]] bool is_judged(Index i) const { return fits(i) && !noise.is_on_kink[i]; }
  /// The error from which the entry is wrong by itself.
  [[nodiscard]] double bound(Index i) const;
  /// The part of that which is the same for all entries.
  [[nodiscard]] double lone_floor() const { return lone_floor_; }
  /// The deviation where many entries are pooled.
  [[nodiscard]] double pooled(Index i) const {
    return std::sqrt(deviation[i] * deviation[i] + pooled_floor_);
  }
  [[nodiscard]] std::size_t samples() const { return noise.of_inputs.size(); }
  /// An error that rounding could have made, with the way in which entries move together.
  [[nodiscard]] double sample(std::size_t k, Index i) const {
    return noise.of_inputs[k].floats()[i] +
           (noise.inner.empty() ? 0 : inner_share_ * noise.inner[k % noise.inner.size()].floats()[i]);
  }
  /// Where other samples of errors, times `share`, are larger than an entry's deviation, they raise it, but
  /// to no more than `most`.
  void admit(const Tensors& others, double share = 1, double most = infinity);
  /// Whether the oracle rounds by more than its running sums explain, so that larger terms must cancel.
  [[nodiscard]] bool cancels() const;
  /// With the most that rounding of the forward pass's values can do: at every operation, across kinks, and
  /// in any entry as in the noisiest. It needs a full sampling.
  [[nodiscard]] Field at_worst() const;
  /// Whether the entries are no larger than what rounding leaves of a zero.
  [[nodiscard]] bool is_zero() const;

  Tensor got;
  Tensor truth;
  Rows rows;  ///< Of the whole result.
  Noise noise;
  Basis basis;
  Steps steps;
  std::vector<double> deviation;
  /// The part of it that is in no sample, and is independent from entry to entry.
  std::vector<double> own;
  double typical = 0;
  double natural;
  double weight;
  double forgiven = 0;

 private:
  double lone_deviations_;
  double top_;
  double inner_share_ = 0;
  double lone_floor_ = 0;
  double pooled_floor_ = 0;  ///< Squared.
};

}  // namespace gradcheck
