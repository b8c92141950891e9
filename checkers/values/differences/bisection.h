#pragma once

#include "checkers/values/differences/conviction.h"

namespace gradcheck {

/// Verifies every entry of the claimed gradients by finite differences: it probes many elements at
/// once, and bisects where a probe mismatches or is loose. Elements in `skipped` are left alone.
/// `gives_way` is asked before each step beyond the glances. If it says so, the search stops with no result.
Assessment verify_by_differences(Differencer& differencer, const Trial& base,
                                 const std::vector<Term>& skipped, std::uint64_t seed,
                                 const std::function<bool()>& gives_way);

}  // namespace gradcheck
