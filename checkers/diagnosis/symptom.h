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

/// An index that is not checked shows as a crash or as garbage, as the memory happens to lie.
bool shows_unchecked_index(const Outcome& failed);
/// That of its first finding, but the same for all that an unchecked index leads to.
std::string symptom_of(const Outcome& failed);

inline bool needs_history(const Finding& finding) { return !finding.after.empty() || !finding.is_repeated; }

/// How wrong the numbers are, as a share of the right ones, up to 1. Nothing for a fault that has no numbers.
std::optional<double> error_in(const Finding& finding);

}  // namespace gradcheck
