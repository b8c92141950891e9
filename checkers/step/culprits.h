#pragma once

#include "checkers/step/lines.h"

namespace gradcheck::step {

/// The parts of each parameter, in order.
std::vector<Parts> by_parameter(const Step& step, const Parts& parts);

struct Search {
  /// Each is of one parameter, or of several that are off by one factor. The largest error comes first.
  std::vector<Slope> culprits;
  /// Each holds a wrong parameter, and there were no probes left to find it.
  std::vector<Slope> suspects;
};

/// Bisects a wrong slope. Slopes add up, so one probe gives both halves.
Search find_culprits(Point& point, const Slope& whole);

/// The ranks on which a culprit is wrong.
std::vector<int> ranks_at_fault(Point& point, const Slope& culprit, bool may_probe);

/// Whether the gradient is off by the same factor in both.
bool have_one_factor(const Slope& a, const Slope& b);

}  // namespace gradcheck::step
