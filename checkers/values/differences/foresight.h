#pragma once

#include <deque>

#include "checkers/values/differences/ladder.h"

namespace gradcheck {

/// Takes glances before they are asked for: those of a small case in one round trip, and each of a larger one
/// while the last is being weighed.
class Foresight {
 public:
  explicit Foresight(const Differencer& differencer) : differencer_(differencer) {}

  /// Whether the subject is behind a worker, and so quick that a glance in vain does no harm.
  [[nodiscard]] bool pays() const;
  /// The glances that are likely to be asked for, in their order.
  void expect(const std::vector<Direction>& directions);
  /// Any other direction is measured on the spot.
  Slopes glance(const Direction& direction);

 private:
  struct Batch {
    std::vector<Direction> directions;
    Later<std::vector<Slopes>> later = {};
    std::vector<Slopes> slopes = {};
  };

  void start(Batch& batch) const;

  const Differencer& differencer_;
  std::deque<Batch> batches_;
};

}  // namespace gradcheck
