#pragma once

#include "checkers/values/compare/field.h"

// The true gradient of an oracle that has no backward pass, from differences of its outputs.
namespace gradcheck {

struct ProbedGradient {
  /// One for each trial. The truth is known in all entries of a small input, and in some of a large one:
  /// a sample, and those that probes of all the others have led to.
  std::vector<Field> fields;
  /// The error that an entry outside the sample could have had unseen, in the first trial.
  double unseen = 0;
  /// A probe mismatched. That is a doubt, unless an entry is convicted.
  bool has_lead = false;
  bool has_kinks = false;
};

/// `noises` has the op's own, by trial and then by place. Only `exact` is called.
ProbedGradient probe_gradient(const Subject& tested, const Subject& exact, const Basis& basis, int place,
                              const std::vector<TellingTrial>& trials,
                              const std::vector<std::vector<Noise>>& noises, std::uint64_t seed);

}  // namespace gradcheck
