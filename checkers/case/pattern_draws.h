#pragma once

#include "checkers/case/case.h"

namespace gradcheck {

/// Gives a pattern that has its format, shape and rule the other axes' roles and a block that suit them, and
/// no entries. Throws OpError if there are none.
SparsePattern laid_out(SparsePattern pattern);

/// The same with distinct entries, in row-major order.
SparsePattern draw_pattern(const SparsePattern& pattern, Draw& draw);

/// Gives the sparse inputs that the case leaves open other patterns and values, of every kind that their
/// rules allow. The op may refuse a kind that the spec does not ask for.
void redraw_patterns(Case& changed, Draw& draw);

/// Moves one entry of a sparse input out of range, if its rule allows that. Then only a crash fails.
bool spoil_pattern(Case& spoiled, Draw& draw);

}  // namespace gradcheck
