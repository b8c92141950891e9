#pragma once

#include <map>

#include "fuzz/features.h"
#include "ops/draw.h"

namespace gradcheck {

/// Learns what an unknown op refuses: sizes, orders of sizes, and kinds of values that it has never taken.
class Refusals {
 public:
  void record(const Case& tried, const Case& seed, bool was_refused);
  /// True for most cases with something that was only ever refused. The rest test that again.
  bool predicts(const Case& candidate, const Case& seed, Draw& draw) const;

 private:
  struct Tally {
    int taken = 0;
    int refused = 0;
  };

  std::map<std::string, Tally> tallies_;
};

}  // namespace gradcheck
