#pragma once

#include "checkers/case/case.h"
#include "ops/draw.h"

// Cases made from a stream of choices: `check --op`, `fuzz` and the libFuzzer harnesses share them.
namespace gradcheck {

/// A valid call of the op, in float64. Without `edges`, sizes are small and values plain.
Case generate_case(const Op& op, Draw& draw, bool edges = true, Reach reach = Reach::usual);

/// Makes one index or offset bad, in one of the ways that kernels miss, and expects the rejection.
/// Returns false, leaving the case as it was, if it has no index to spoil.
bool plant_bad_index(Case& spoiled, Draw& draw);

/// Replaces an integer in an attribute by a hostile one. The op may or may not still accept the case.
bool plant_bad_attribute(Case& spoiled, Draw& draw);

/// Adds a node or two before or after the op.
void grow_graph(Case& grown, Draw& draw);

/// Gives a generated case with a long axis, in a narrow dtype, the `accuracy` that a running sum has.
void allow_for_long_sums(Case& made);

/// Rounds the float inputs to a dtype.
void convert_floats(Case& converted, DType dtype);

}  // namespace gradcheck
