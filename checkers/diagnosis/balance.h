// Two functions of a step along a direction, whose slopes are equal where a gradient is right.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/dtype.h"

namespace gradcheck {

/// 0, then each length forward and backward, the shortest first.
std::vector<double> balance_steps(DType arithmetic);

struct Balance {
  std::vector<double> truth;  ///< At the first few of the steps.
  std::vector<double> claim;
  double size = 0;  ///< Of the terms that they are sums of.
  DType arithmetic = DType::float64;

  /// The difference of the slopes over one step, or 0 if rounding may have made it.
  [[nodiscard]] double glimpse(std::size_t step = 1) const;
  /// The same, if two lengths of step and both sides agree on it to within that share. So it is no kink.
  [[nodiscard]] std::optional<double> defect(double agreement) const;
  /// The larger of the two slopes.
  [[nodiscard]] double flow() const;

 private:
  [[nodiscard]] double slope(std::size_t step) const;
  [[nodiscard]] double noise(std::size_t step) const;
};

}  // namespace gradcheck
