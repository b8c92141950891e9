#pragma once

#include "checkers/values/value_check.h"

namespace gradcheck {

/// Adds the likely cause, the extent, a map and plots to a finding about gradient values. A cause is named
/// only if that mistake, simulated, gives the numbers observed. It never changes a verdict.
void diagnose(Finding& finding, const Subject& subject, const Case& checked, const ValueCheck& values,
              bool is_first, std::uint64_t seed);

}  // namespace gradcheck
