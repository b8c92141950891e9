#pragma once

#include "checkers/case/case.h"

// What brings index faults out, and no spec would think to name. `fuzz` and the harness plant the same ones.
namespace gradcheck {

enum class Trigger {
  sentinel,    ///< A label that marks padding, such as -100, or a limit of the dtype.
  uncovered,   ///< Offsets that start above 0 or stop short of the end.
  non_finite,  ///< NaN or an infinity, which may become an index.
  tiny         ///< Values inside a branch for small arguments.
};
constexpr std::array<std::string_view, 4> trigger_names{"sentinel", "uncovered", "non_finite", "tiny"};

/// False if the case has no place for it, and is as it was.
bool plant(Trigger trigger, Case& changed, Draw& draw);

}  // namespace gradcheck
