// The findings of one case, by what causes them.
#pragma once

#include "checkers/outcome.h"

namespace gradcheck {

struct Fault {
  std::vector<const Finding*> findings;  ///< The largest first.
  std::vector<Place> places;             ///< Each place belongs to one fault alone.
};

/// The largest first. Findings whose place was never sought stay apart, and in their order.
std::vector<Fault> faults_of(const Outcome& outcome);

/// Where a CI server should point: the user's lines among the places, or else the case itself.
std::vector<Place> lines_to_mark(const Outcome& outcome);

}  // namespace gradcheck
