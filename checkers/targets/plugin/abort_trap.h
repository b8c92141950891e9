#pragma once

#include <optional>

#include "checkers/targets/include/gradcheck_plugin.h"

namespace gradcheck {

/// The function's status, or nothing if it called abort() on this thread. An abort by which the C library
/// reports broken memory still ends the process.
std::optional<int> call_trapping_abort(gradcheck_function function, gradcheck_call* call);

}  // namespace gradcheck
