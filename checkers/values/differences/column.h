#pragma once

#include "checkers/values/differences/ladder.h"

// One column of the Jacobian, as sharply as differences can tell it. A "line" is one element, or several
// tied ones that move together.
namespace gradcheck {

/// A direction in which all the terms move by the same distance, and that distance.
std::pair<Direction, double> along_line(const Differencer& differencer, const std::vector<Term>& line,
                                        std::uint64_t seed);

/// The slope of each output along a line, from two independent ladders. `side` is 0 for central ones.
Slopes measure_column(Differencer& differencer, const std::vector<Term>& line, std::uint64_t seed,
                      int side = 0);

}  // namespace gradcheck
