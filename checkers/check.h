#pragma once

#include "checkers/options.h"
#include "checkers/outcome.h"

namespace gradcheck {

/// Checks one case, layer by layer, and prints nothing. Throws InputError if the case's `dy` does not
/// fit the target's outputs, TargetUnavailable and Interrupted.
Outcome check(const Case& given, Target& target, const CheckOptions& options);

/// The same with no regard to what the worker has run before.
Outcome check_alone(const Case& given, Target& target, const CheckOptions& options);

/// Runs a failure again in a fresh worker, and if need be after the fewest cases of `seen.earlier`. One that
/// nothing brings back is marked so and still fails, unless its cause `may_lie_outside`.
Outcome confirm(const Case& given, Outcome seen, Target& target, const CheckOptions& options);

/// Whether the target's latest outcome is a kill or a time-out, which need not be the op's doing.
bool may_lie_outside(const Outcome& outcome, const Target& target);

/// The case with its data, `dy` and `expect` filled in from what the target computes.
/// Throws InputError if the target cannot compute it.
Case evaluate(const Case& given, Target& target, const CheckOptions& options);

}  // namespace gradcheck
