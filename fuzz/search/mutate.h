#pragma once

#include "checkers/case/case.h"
#include "ops/draw.h"

namespace gradcheck {

/// Changes the sizes, values and layouts of a case whose op may be unknown. Axes of one size change
/// together, and values stay within those that the case has shown to be valid.
Case mutate(const Case& seed, Draw& draw);

void draw_layouts(Case& changed, Draw& draw);

}  // namespace gradcheck
