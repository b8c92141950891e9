#pragma once

#include "checkers/values/counterpart/field.h"

namespace gradcheck {

/// Judges the entries that the fields leave out, as they lie on a kink. Any valid subgradient is right there.
/// `inner` is the arithmetic of `exact`.
Assessment judge_kinks(const Subject& tested, const Subject& exact, DType inner, const Tensor& weights,
                       const std::vector<Field>& fields, std::uint64_t seed);

}  // namespace gradcheck
