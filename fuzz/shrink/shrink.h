#pragma once

#include "checkers/check.h"

namespace gradcheck {

struct Failing {
  Case failed;
  Outcome outcome;
};

struct ShrinkLimits {
  int checks = 2000;
  Clock::time_point deadline = Clock::time_point::max();
};

/// The simplest case found that fails as the first finding of `start` does. After Ctrl-C, or at a
/// limit, it is the best so far.
Failing shrink(Failing start, Target& target, CheckOptions options, ShrinkLimits limits = {});

}  // namespace gradcheck
