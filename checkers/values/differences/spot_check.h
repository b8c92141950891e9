#pragma once

#include "checkers/function/subject.h"

namespace gradcheck {

/// Whether a few differences of all elements at once confirm the trial's gradients to
/// `model::spot_check_share`. It serves a function that computes in float32, where single elements of a large
/// input are lost in rounding.
bool passes_spot_check(const Subject& subject, const Trial& trial, std::uint64_t seed);

}  // namespace gradcheck
