#include "checkers/function/fills.h"

#include <cmath>

#include "checkers/error_model.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

/// It saves most subjects two calls.
bool has_two_orders_of_size(const Subject& subject) {
  const double largest = subject.y_sizes.largest;
  const auto is_small = [&](double y) { return std::abs(y) < largest / model::fill_ratio; };
  const auto is_between = [&](double y) {
    return !is_small(y) && std::abs(y) < largest / model::fill_spread;
  };
  return std::ranges::none_of(subject.y.floats(), is_between) &&
         std::ranges::any_of(subject.y.floats(), is_small);
}

/// Each element moves a random `step`, and `inwards` times its value towards zero.
Point point_near(const Subject& subject, double step, double inwards) {
  Point point;
  for (const int input : subject.wrt) {
    Tensor moved = subject.x[input].converted_to(DType::float64).copy();
    Index i = 0;
    for (double& x : moved.writable_floats())
      x = x * (1 - inwards) + step * std::max(std::abs(x), 1.0) * signed_unit(random_bits(input, i++), 7);
    point.push_back({input, {}, moved.converted_to(subject.x[input].dtype())});
  }
  return point;
}

}  // namespace

std::optional<Subject> without_fills(const Subject& subject) {
  if (subject.y_sizes.largest < model::least_fill || !has_two_orders_of_size(subject)) return std::nullopt;
  const double step = model::glance_step(subject.precision());
  const Tensors near =
      subject.forward({point_near(subject, step, 0), point_near(subject, 0, model::coarsest_step)});
  double largest_moved = 0;
  double largest_inwards = 0;
  for (Index j = 0; j < subject.y.size(); ++j) {
    const double size = std::abs(subject.y.floats()[j]);
    const double slope = std::abs(near[0].floats()[j] - subject.y.floats()[j]) / step;
    if (!subject.is_usable(size) || slope * model::fill_ratio <= size) continue;
    largest_moved = std::fmax(largest_moved, size);
    largest_inwards = std::fmax(largest_inwards, std::abs(near[1].floats()[j]));
  }
  const double limit = model::fill_ratio * largest_moved;
  const bool is_saturated = largest_inwards > model::saturated_growth * largest_moved;
  if (largest_moved == 0 || is_saturated || subject.y_sizes.largest < limit) return std::nullopt;
  Subject rest = subject;
  rest.use_outputs_below(limit);
  return rest;
}

}  // namespace gradcheck
