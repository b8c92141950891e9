#pragma once

#include <set>

#include "checkers/outcome.h"

namespace gradcheck {

/// Chooses the inputs whose gradients are checked. That takes many calls, and the sanitizers need only two.
/// Time is counted in calls and elements, so that a run with a seed can be repeated.
class GradientBudget {
 public:
  /// After those two calls: whether they reached new code, the sizes are of a new order, or there is time to
  /// spare.
  bool grants(const Case& made, bool is_finite);
  /// Runs the check and pays for it. The fuzzer does not see what it covers.
  Outcome spend_on(const std::function<Outcome()>& check);

 private:
  bool adds_coverage();
  bool has_new_sizes(const Case& made);

  std::vector<std::uint8_t> counts_seen_;  ///< For each counter, a bit for each order of its count.
  std::set<std::uint64_t> sizes_seen_;
  double credit_ = 1e7;  ///< The first inputs are all checked.
  int non_finite_left_ = 64;
};

}  // namespace gradcheck
