#pragma once

#include "checkers/values/compare/reruns.h"

// From a field's excess to a finding, and from a field without one to a resolution.
namespace gradcheck {

/// Moves the clearest entries' elements alone, as far as no rounded output could tell, since a backward pass
/// may start from those outputs. An entry whose claim is true somewhere on the way is set aside. Returns what
/// excess is left, and sets `doubt` if that takes too many hearings.
std::optional<Excess> hear_excess(Field& field, Reruns& reruns, const Subject& tested, const Subject& exact,
                                  int place, const Tensor& weights, std::string& doubt);

Finding wrong_gradient_field(const Subject& tested, int place, const Tensor& weights, const Field& field,
                             const Excess& excess);
Finding wrong_output_field(const Subject& tested, int output, const Field& field, const Excess& excess);

/// Why a float32 excess may be no more than the rounding of a long running sum. Empty if it cannot be.
std::string doubt_of_a_long_sum(const Subject& tested, const Field& field, const Excess& excess);

/// What a field without an excess shows, where the oracle is named. `unseen` is an error that any entry could
/// have had, whatever the field's bounds say.
Assessment resolution_of(const Subject& tested, int place, const Field& field, double unseen = 0);
/// The same for other oracles. Their bounds are generous, so a pass also needs errors that are small in fact.
Assessment agreement_of(const Subject& tested, int place, const Field& field, Reruns& reruns);
/// For a field with no samples: the resolution, if even its least bounds leave nothing to doubt.
std::optional<Resolution> resolution_if_plainly_right(const Field& field);

}  // namespace gradcheck
