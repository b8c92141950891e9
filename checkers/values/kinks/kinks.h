#pragma once

#include "checkers/values/differences/conviction.h"

namespace gradcheck {

/// The elements at which the target's gradient changes abruptly. This is a hint from the gradient
/// under test, and clears nothing by itself.
std::vector<Term> find_kinks(const Differencer& differencer, const Trial& base, std::uint64_t seed);

/// Those of a move's elements whose gradient changes smoothly within `h` of it, on either side.
Elements clear_of_kinks(const Differencer& differencer, const Trial& base, const Move& move, double h);

struct KinkReport {
  Survey survey;
  /// The gradients just beside x agree with one-sided differences, within this bound.
  std::optional<double> verified_to;
  bool jumps = false;
};

/// Treats all kinks at once, where judging them one by one would take too long.
KinkReport examine_kinks(Differencer& differencer, const Trial& base, const std::vector<Term>& kinks,
                         std::uint64_t seed);

/// Finds and examines the kinks of one input, while the others stay put.
KinkReport examine_input(const Subject& subject, const Trial& base, int place, std::uint64_t seed);

}  // namespace gradcheck
