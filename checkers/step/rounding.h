#pragma once

#include "checkers/outcome.h"
#include "checkers/step/lines.h"

namespace gradcheck::step {

/// Holds the gradient that the step leaves in its own dtypes to the one that it leaves in float64.
Assessment compare_with_wide(const Point& point);

}  // namespace gradcheck::step
