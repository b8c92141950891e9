#pragma once

#include "checkers/function/subject.h"

// The outputs that a field does not judge.
namespace gradcheck {

/// An integer output that a rounding can change, as at a tie, is not held to the reference.
std::optional<Finding> compare_integers(const Subject& tested, const Subject& exact, std::uint64_t seed);

/// Past the dtype's range, infinity and the largest finite value are both right, and nothing else is.
std::optional<Finding> compare_huge_outputs(const Subject& tested, const Subject& exact);

}  // namespace gradcheck
