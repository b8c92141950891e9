#pragma once

#include "fuzz/search/guess_indices.h"

namespace gradcheck {

struct Suggestion {
  /// The seed, as a member of the family. It has no membership if it has too many axes for one.
  Case member;
  /// What could not be told, and how the user can say it.
  std::vector<std::string> doubts;
};

/// Learns the family that a plain case of an unknown op suggests: which equal sizes may differ, which sizes
/// follow from others, and which integers are indices. `tries_bad_indices` says whether the op may be given
/// integers that the case does not hold.
Suggestion suggest_family(const Case& seed, const ForwardProbe& probe, bool tries_bad_indices);

}  // namespace gradcheck
