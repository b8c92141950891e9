#pragma once

#include "checkers/outcome.h"
#include "checkers/step/lines.h"

namespace gradcheck::step {

struct Judgement {
  Assessment assessment;
  /// The wrong slopes. An experiment that mends them all has found the place of the fault.
  std::vector<Slope> witnesses = {};
};

Judgement check_step(Step& step);

/// Whether the witness's line is right now, after some change to the step.
bool is_mended(Step& step, const Slope& witness);

}  // namespace gradcheck::step
