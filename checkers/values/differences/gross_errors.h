#pragma once

#include "checkers/values/differences/direction.h"

namespace gradcheck {

/// The last resort where rounding hides single entries, as in a half type or a long float32 sum: all
/// elements of an input move together by long steps. It can convict, but it clears nothing.
std::optional<Finding> find_gross_error(const Subject& subject, const Trial& trial, std::uint64_t seed);

}  // namespace gradcheck
