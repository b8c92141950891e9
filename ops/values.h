#pragma once

#include <string_view>

#include "ops/draw.h"
#include "ops/sketch.h"
#include "ops/tensor.h"

namespace gradcheck {

/// Where generated floats lie.
struct Domain {
  double low = -2;
  double high = 2;
  double gap = 0;           ///< Values stay this far from zero.
  bool extremes = false;    ///< The op should also be stable at +-1000.
  bool invertible = false;  ///< The last two axes are well-conditioned matrices.
  bool may_be_singular = false;
  bool exponents = false;  ///< In the `zeros` style: small whole numbers.
};

/// Which values of one input are valid.
struct ValueRule {
  std::string_view input = {};
  Domain domain = {};
  /// For indices: the size that each must stay below, or one size for each coordinate of a tuple.
  std::optional<Shape> bounds = {};
  bool sorted = false;
  bool distinct = false;
  bool starts_at_zero = false;
  bool may_be_negative = false;  ///< A negative id is valid, and drops its slice.
  bool checked = true;           ///< The op rejects an index at or above its bound.
};

using ValueRules = std::vector<ValueRule>;

inline ValueRule floats_in(std::string_view input, Domain domain) {
  return {.input = input, .domain = domain};
}
inline ValueRule indices_below(std::string_view input, const Shape& bounds) {
  return {.input = input, .bounds = bounds};
}

/// Values for a placeholder, rounded to its dtype. Indices include repeats where they may.
Tensor generate_values(const Tensor& placeholder, const ValueRule& rule, ValueStyle style, Draw& draw);

}  // namespace gradcheck
