#include "checkers/function/fills.h"

#include <cmath>

#include "checkers/error_model.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

/// It saves most subjects a call.
bool has_two_orders_of_size(const Subject& subject) {
  const double largest = subject.y_sizes.largest;
  const auto is_small = [&](double y) { return std::abs(y) < largest / model::fill_ratio; };
  const auto is_between = [&](double y) {
    return !is_small(y) && std::abs(y) < largest / model::fill_spread;
  };
  return std::ranges::none_of(subject.y.floats(), is_between) &&
         std::ranges::any_of(subject.y.floats(), is_small);
}

Point a_step_away(const Subject& subject, double step) {
  Point point;
  for (const int input : subject.wrt) {
    Tensor moved = subject.x[input].converted_to(DType::float64).copy();
    Index i = 0;
    for (double& x : moved.writable_floats())
      x += step * std::max(std::abs(x), 1.0) * signed_unit(random_bits(input, i++), 7);
    point.push_back({input, {}, moved.converted_to(subject.x[input].dtype())});
  }
  return point;
}

}  // namespace

std::optional<Subject> without_fills(const Subject& subject) {
  if (!has_two_orders_of_size(subject)) return std::nullopt;
  const double step = model::glance_step(subject.precision());
  const Tensor moved = subject.forward({a_step_away(subject, step)})[0];
  double largest_moved = 0;
  for (Index j = 0; j < moved.size(); ++j) {
    const double size = std::abs(subject.y.floats()[j]);
    const double slope = std::abs(moved.floats()[j] - subject.y.floats()[j]) / step;
    if (subject.is_usable(size) && !(slope * model::fill_ratio <= size))
      largest_moved = std::fmax(std::max(largest_moved, size), slope);
  }
  const double least_fill = model::fill_ratio * largest_moved;
  if (largest_moved == 0 || subject.y_sizes.largest < least_fill) return std::nullopt;
  Subject rest = subject;
  rest.use_outputs_below(least_fill);
  return rest;
}

}  // namespace gradcheck
