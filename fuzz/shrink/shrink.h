#pragma once

#include "checkers/check.h"
#include "fuzz/features.h"

namespace gradcheck {

struct Failing {
  Case failed;
  Outcome outcome;
};

struct ShrinkLimits {
  int checks = 2000;
  Clock::time_point deadline = Clock::time_point::max();
  Skipped avoided = {};
  /// Whether a step counts only if it fails in a fresh worker too.
  bool is_careful = false;
};

/// The simplest case found that fails as the first finding of `start` does. After Ctrl-C, or at a
/// limit, it is the best so far.
Failing shrink(Failing start, Target& target, CheckOptions options, ShrinkLimits limits = {});

}  // namespace gradcheck
