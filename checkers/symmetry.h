#pragma once

#include "checkers/options.h"
#include "checkers/outcome.h"

namespace gradcheck {

// An op for symmetric matrices may read one triangle and return a symmetric gradient, which is wrong for any
// single entry and right along every direction that keeps the symmetry.

/// The case with that domain for each symmetric input that has none, if the outcome may be such an op's.
std::optional<Case> along_symmetric_directions(const Case& given, const Outcome& outcome);

/// What a pass of that case says of the given one.
Outcome explain_symmetry(Outcome pass, const Case& given, const Case& symmetric, Target& target,
                         const CheckOptions& options);

}  // namespace gradcheck
