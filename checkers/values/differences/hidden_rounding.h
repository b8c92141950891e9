#pragma once

#include "checkers/values/differences/column.h"

namespace gradcheck {

/// What long steps have shown of a forward pass that rounds more coarsely than its outputs' size says.
struct HiddenRounding {
  double noise;              ///< Of an output.
  double bound;              ///< Of the gradient entry.
  bool is_doubtful = false;  ///< It is more than a few roundings, so it may also be a ripple that is meant.
};

/// In x * (1 + tanh(x)) the bracket moves in stairs, so short steps see the slope of the factor alone.
/// Returns a value if the claim `got`, which they miss by `gap`, adds up to the true change over long steps.
std::optional<HiddenRounding> find_hidden_rounding(const Differencer& differencer,
                                                   const std::vector<Term>& line, const Tensor& weights,
                                                   double got, double gap, std::uint64_t seed);

}  // namespace gradcheck
