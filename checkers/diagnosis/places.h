// Where a gradient goes wrong. It is sought after the verdict, which it never changes.
#pragma once

#include "checkers/options.h"
#include "checkers/outcome.h"

namespace gradcheck {

/// Gives the findings of a failed case their `places`, or says in `unplaced` what was learnt instead.
void find_places(const Case& given, Outcome& failed, Target& target, const CheckOptions& options);

/// The part of that for a graph: each node that also fails alone, on the values that it gets there.
void find_nodes(const Case& given, Outcome& failed, Target& target, const CheckOptions& options);

}  // namespace gradcheck
