#pragma once

#include "checkers/values/differences/direction.h"

namespace gradcheck {

/// What stopping early does to an iterative op.
struct SolverError {
  double accuracy;   ///< The jump of its outputs where it takes one more round, as a share of them.
  double tolerance;  ///< What its gradient may be off by, as a share of the largest entry.
};

/// Looks along a line for a jump at which the gradient's mismatch changes by much of itself, as it does when
/// a solver takes one more round. Nothing if there is none, or if it cannot explain what `found` holds.
std::optional<SolverError> measure_solver_error(const Subject& subject, const Trial& trial,
                                                const Assessment& found, std::uint64_t seed);

}  // namespace gradcheck
