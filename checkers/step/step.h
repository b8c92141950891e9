// A training step as the engine sees it: sums over parameters that stay where they are.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "ops/tensor.h"

namespace gradcheck::step {

/// Each gives every parameter a tensor. The first three have entries of about 1.
enum class Direction { random, other_random, along, largest };
constexpr std::array<std::string_view, 4> direction_names{"random", "other_random", "along", "largest"};

/// A parameter, or one shard of it. The ranks that hold it move it together.
struct Part {
  std::string key;
  std::string name;
  std::vector<int> ranks = {};
  double size = 0;
  double unit = 0;  ///< A typical entry.
  bool is_in_optimizer = true;
};

/// One rank's gradient of one part, in float64 where the step can run so.
struct Sums {
  int rank = 0;
  bool is_absent = false;
  double norm = 0;
  double largest = 0;
  std::vector<Index> index = {};    ///< Of the largest entry.
  std::array<double, 4> dots = {};  ///< With each direction.
  double error = 0;                 ///< The norm of its difference from the gradient of the plain run.
  double blur = 0;                  ///< The norm of what narrow values on its way can change.
  bool is_plain_zero = false;
};

struct Survey {
  double loss = 0;
  double loss_blur = 0;
  double roots = 0;                       ///< The sum of what backward() was called on.
  std::vector<std::vector<Sums>> copies;  ///< By part.
};

/// What changes in a plain run whose parameters are moved by a rounding.
struct Disturbance {
  double roots = 0;
  std::vector<double> changes;  ///< By part.
};

struct Move {
  std::size_t part;
  double length;
};

/// The objective, and what each call of backward() was given, on both sides of the point.
struct Sides {
  std::vector<double> ahead;
  std::vector<double> behind;
};

class Step {
 public:
  virtual ~Step() = default;

  /// With moves, the point first goes that far in a random direction, and stays there.
  virtual Survey survey(const std::vector<Move>& shift) = 0;
  /// At the first point.
  virtual Disturbance disturb(int round) = 0;
  /// `has_no_gradient` is true if none of the moved parts has one.
  virtual Sides losses(Direction direction, const std::vector<Move>& moves, bool has_no_gradient) = 0;
  virtual Sides roots(Direction direction, const std::vector<Move>& moves) = 0;

  std::vector<Part> parts;
  int ranks = 0;                      ///< 0 without torch.distributed.
  DType precision = DType::float64;   ///< The narrowest that the step computes in.
  bool is_wide = true;                ///< Whether its surveys and losses are in float64.
  bool returns_a_number = false;      ///< Which, unlike a tensor, may have been rounded unseen.
  bool has_overflowed_scale = false;  ///< A loss scale has made the plain gradient infinite.
  int backward_calls = 0;
  double plain_roots = 0;
  double tolerance = 0;
};

}  // namespace gradcheck::step
