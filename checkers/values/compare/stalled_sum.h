#pragma once

#include "checkers/function/subject.h"

namespace gradcheck {

/// Sends a dy whose first term in one gradient entry is large, and whose others are each too small to change
/// a running sum in a half type. A right kernel loses a few of them at most. `exact`, whose arithmetic is
/// that of `inner`, gives the terms' slopes.
std::optional<Finding> find_stalled_sum(const Subject& tested, const Subject& exact, DType inner,
                                        const Trial& base, std::uint64_t seed);

}  // namespace gradcheck
