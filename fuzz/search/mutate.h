#pragma once

#include "checkers/case/case.h"
#include "ops/draw.h"

namespace gradcheck {

/// Changes the sizes, values and layouts of a case whose op may be unknown. A member stays inside its family,
/// with inputs of about `most_elements` at most, and values stay within those that the case has shown to be
/// valid. Nothing if the sizes that were drawn are no member.
std::optional<Case> mutate(const Case& seed, Index most_elements, Draw& draw);

}  // namespace gradcheck
