#pragma once

#include "checkers/values/compare/field.h"

namespace gradcheck {

/// Judges the entries that lie on a kink, where any valid subgradient is right. The fields then leave them
/// out.
Assessment judge_kinks(const Subject& tested, const Centre& centre, const Trial& trial, const Claims& truth,
                       std::vector<Field>& fields, std::uint64_t seed);

}  // namespace gradcheck
