#pragma once

#include "checkers/options.h"
#include "checkers/outcome.h"

namespace gradcheck {

/// Checks one case, layer by layer, and prints nothing. Throws InputError if the case's `dy` does not
/// fit the target's outputs, TargetUnavailable and Interrupted.
Outcome check(const Case& given, Target& target, const CheckOptions& options);

/// The case with its data, `dy` and `expect` filled in from what the target computes.
/// Throws InputError if the target cannot compute it.
Case evaluate(const Case& given, Target& target, const CheckOptions& options);

}  // namespace gradcheck
