#pragma once

#include "checkers/outcome.h"

namespace gradcheck {

/// Whether the fault announces itself with an error.
constexpr bool is_loud(FindingKind kind) {
  return kind == FindingKind::missing_gradient || kind == FindingKind::gradient_throws ||
         kind == FindingKind::forward_throws;
}

/// What the findings of one fault share: the kind, order and way, and the op's own error message without
/// its numbers.
std::string symptom_of(const Finding& finding);

}  // namespace gradcheck
