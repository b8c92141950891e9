#pragma once

#include <cmath>
#include <optional>

#include "checkers/step/numbers.h"
#include "checkers/step/step.h"

namespace gradcheck::step {

using Parts = std::vector<std::size_t>;

/// Several parts that move at once, each so far that all add about as much to the loss.
struct Line {
  Direction direction = Direction::random;
  std::vector<Move> moves = {};

  [[nodiscard]] Line times(double factor) const;
  [[nodiscard]] Line only(const Parts& parts) const;
  [[nodiscard]] Parts parts() const;
};

/// The change of the loss along a line: as the gradient has it, and as it is.
struct Slope {
  Line line;
  double claimed = 0;
  double truth = 0;
  double bound = 0;
  bool is_wrong = false;

  [[nodiscard]] double gap() const { return std::abs(claimed - truth); }
};

/// The step at one point, with the gradient there.
class Point {
 public:
  Point(Step& surveyed, Survey sums);

  [[nodiscard]] Line line(Direction direction, const Parts& parts, double stretch = 1) const;
  [[nodiscard]] std::vector<Move> shift_to_nearby() const;

  /// One central difference. It never convicts.
  Slope glance(const Line& line);
  [[nodiscard]] bool agrees(const Slope& slope) const;
  /// Shorter and longer moves, until two of them agree on the slope.
  Slope extrapolate(const Line& line);
  /// For a loss that has turned out to be rounded.
  void coarsen();

  [[nodiscard]] double claim(const Line& line) const;
  /// What a part's gradient adds to a slope, or in a random direction typically would.
  [[nodiscard]] double weight(Direction direction, const Move& move) const;
  /// The gap that is no error, for imprecise constants, narrow values and `tolerance`.
  [[nodiscard]] double admitted(const Line& line) const;
  /// The largest of its copies'.
  [[nodiscard]] double most(std::size_t part, double Sums::*member) const;
  /// A typical entry of a part.
  [[nodiscard]] double unit(std::size_t part) const { return units_[part]; }
  /// How much the loss changes if a part changes by its own size.
  [[nodiscard]] double sensitivity(std::size_t part) const;
  [[nodiscard]] bool is_zero(std::size_t part) const { return most(part, &Sums::norm) == 0; }
  [[nodiscard]] bool is_faint(std::size_t part) const;
  [[nodiscard]] double slack() const;
  [[nodiscard]] bool is_coarse() const { return gait_ == &model::coarse_gait; }

  Step* step;
  Survey survey;
  double largest_sensitivity = 0;

 private:
  struct Rung {
    double multiple;
    double slope;
    double bend;  ///< Half the gap between the one-sided slopes.
    bool is_flat;
  };
  Rung rung(const Line& line, double multiple);
  [[nodiscard]] double blurred(const Line& line) const;
  [[nodiscard]] double unseen(const Line& line) const;
  [[nodiscard]] Slope between(const Line& line, const Rung& finer, const Rung& coarser) const;

  const model::Gait* gait_ = &model::fine_gait;
  std::vector<double> units_;
  double scale_ = 0;  ///< Of the loss's terms.
  double noise_ = 0;  ///< Of one value of the loss.
};

}  // namespace gradcheck::step
