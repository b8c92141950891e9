#pragma once

#include <map>

#include "checkers/values/differences/ladder.h"

namespace gradcheck {

/// For an op with many inputs: moves them all at once, and halves the group where that mismatches.
/// Returns the bound of each input, by place, that needs no probe of its own.
std::map<int, double> probe_jointly(Differencer& differencer, const Trial& base, std::uint64_t seed);

}  // namespace gradcheck
