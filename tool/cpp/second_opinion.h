#pragma once

#include "tool/cpp/scales.h"

namespace gradcheck::inline cpp::detail {

/// Other evidence on an entry that is off by a small `gap`. Calls are made once for each column.
class SecondOpinion {
 public:
  SecondOpinion(Callee& callee, const Scales& scales);

  /// A small-angle branch drops, or cancellation spoils, an entry only around this point. A term that is
  /// wrong stays wrong.
  bool is_right_nearby(Index row, Index column, double gap);
  /// Short steps miss a term such as 1 - cos(x), which moves in stairs near 0. Long ones see it.
  bool is_right_at_long_steps(Index row, Index column, double got, double gap);

 private:
  struct Slope {
    double value;
    double rounding;
  };

  struct Place {
    std::vector<double> point;
    std::vector<double> steps;  ///< By column.
    std::optional<std::map<std::pair<Index, Index>, double>> claimed = {};
    std::map<Index, std::vector<Slope>> measured = {};
  };

  /// A central difference; NaN where the function refuses.
  Slope slope_at(Place& place, Index row, Index column);
  double claim_at(Place& place, Index row, Index column);

  Callee& callee_;
  DType precision_;
  std::vector<Place> nearby_;
  std::vector<Place> here_;  ///< With a long step, and with half of it.
};

}  // namespace gradcheck::inline cpp::detail
