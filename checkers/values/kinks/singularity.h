#pragma once

#include "checkers/outcome.h"
#include "checkers/values/differences/direction.h"

// At a singularity, such as QR of a matrix of low rank, an op may have a slope along one element and still no
// derivative. Only the forward pass is asked, since the gradient is what is in question.
namespace gradcheck {

/// Whether some output jumps, or moves infinitely steeply, as all inputs move together.
bool is_singular(const Subject& subject, std::uint64_t seed);

/// Whether the slopes on the two sides differ as all inputs move together. Those along each element may still
/// agree, as at a repeated eigenvalue.
bool has_a_corner(const Subject& subject, std::uint64_t seed);

/// Whether the claim for these entries, which is `gap` from their slope, is the doing of a singularity: there
/// is one, and the claim goes away when the other elements move off it.
bool stems_from_a_singularity(const Subject& subject, const std::vector<Term>& entries, const Tensor& weights,
                              double claim, double gap, std::uint64_t seed);

/// Turns into a doubt each finding that comes of a point where the op is not finite or has no derivative.
void excuse_undefined_point(const Case& checked, const Subject& subject, Assessment& result,
                            std::uint64_t seed);

}  // namespace gradcheck
