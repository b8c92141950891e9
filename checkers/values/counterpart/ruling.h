#pragma once

#include "checkers/values/counterpart/reruns.h"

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

/// `unseen` is an error that any entry could have had, whatever the field's bounds say.
Assessment resolution_of(const Subject& tested, int place, const Tensor& weights, const Field& field,
                         double unseen = 0);

}  // namespace gradcheck
