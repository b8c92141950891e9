#pragma once

#include "checkers/values/compare/noise.h"

// The outputs that a field does not judge.
namespace gradcheck {

/// A finding unless the outputs have the expected number, shapes and kinds.
std::optional<Finding> compare_shapes(const Subject& tested, const Tensors& expected);

/// An integer output that a rounding can change, as at a tie, is held only to the catalogue.
std::optional<Finding> compare_integers(const Subject& tested, const Subject& exact, const Basis& basis,
                                        std::uint64_t seed);

/// Past the dtype's range, infinity and the largest finite value are both right, and nothing else is.
std::optional<Finding> compare_huge_outputs(const Subject& tested, const Subject& exact);

/// An output that is NaN or infinite in the op's dtype alone, although the true value fits there.
std::optional<Finding> find_lost_output(const Subject& tested, const Subject& exact);

}  // namespace gradcheck
