#include "checkers/values/differences/slopes.h"

#include <limits>

#include "ops/kernels/arithmetic.h"
#include "ops/vectorise.h"

namespace gradcheck {
namespace {

/// A 2-norm kept as largest * sqrt(squares), so that it neither overflows nor underflows.
struct Norm {
  double largest = 0;
  double squares = 0;

  [[nodiscard]] double value() const { return largest * std::sqrt(squares); }
  Norm& operator+=(const Norm& other) {
    const double top = std::max(largest, other.largest);
    if (top > 0)
      squares = squares * (largest / top) * (largest / top) +
                other.squares * (other.largest / top) * (other.largest / top);
    largest = top;
    return *this;
  }
};

template <class Term>
Norm norm_of(Index count, const Term& term) {
  const double largest = max_of(count, 0, [&](Index j) { return std::abs(term(j)); });
  const double per_unit = 1 / std::max(largest, std::numeric_limits<double>::min());
  return {largest > 0 ? 1 / per_unit : 0,
          sum_of(count, [&](Index j) { return (term(j) * per_unit) * (term(j) * per_unit); })};
}

struct Sums {
  double value = 0;
  double bounds = 0;
  Norm bound_norm;
  Norm term_norm;

  Sums& operator+=(const Sums& other) {
    value += other.value;
    bounds += other.bounds;
    bound_norm += other.bound_norm;
    term_norm += other.term_norm;
    return *this;
  }
};

GRADCHECK_VECTORISED Sums weigh_stretch(const double* w, const double* value, const double* bound,
                                        Index count) {
  // A zero weight leaves its output out, even if that has no slope.
  const auto times_weight = [w](double factor, Index j) {
    const double product = w[j] * factor;
    return w[j] == 0 ? 0 : product;
  };
  const auto term = [&](Index j) { return times_weight(value[j], j); };
  const auto error = [&](Index j) { return std::abs(times_weight(bound[j], j)); };
  return {sum_of(count, term), sum_of(count, error), norm_of(count, error), norm_of(count, term)};
}

struct Extent {
  double negated_least = -infinity;
  double sum = 0;
  double count = 0;

  Extent& operator+=(const Extent& other) {
    negated_least = std::max(negated_least, other.negated_least);
    sum += other.sum;
    count += other.count;
    return *this;
  }
};

GRADCHECK_VECTORISED Extent extent_of_moved(const double* value, const double* bound, Index count) {
  const auto of_moved = [&](Index j, double moved, double still) { return value[j] != 0 ? moved : still; };
  return {max_of(count, -infinity, [&](Index j) { return of_moved(j, -bound[j], -infinity); }),
          sum_of(count, [&](Index j) { return of_moved(j, bound[j], 0); }),
          sum_of(count, [&](Index j) { return of_moved(j, 1, 0); })};
}

double bias_of(const Subject& subject) {
  const double plain = model::bias(subject.precision());
  const double rounding = model::saved_output_roundings * epsilon(subject.precision());
  if (rounding * subject.y_sizes.largest <= plain) return plain;
  double largest = 0;
  for (const int input : subject.wrt)
    largest = std::max(largest, magnitudes_of(subject.x[input].floats()).largest);
  return std::clamp(rounding * std::min(largest, subject.y_sizes.largest), plain, model::saved_output_share);
}

}  // namespace

Tuning::Tuning(const Subject& subject)
    : eps(epsilon(subject.precision())),
      tiny(smallest_normal(subject.precision()) +
           (subject.rounding.absolute_scale > 0 ? eps * subject.natural_scale : 0)),
      ladder_bits(model::ladder_bits(subject.precision())),
      glance_bits(model::glance_bits(subject.precision())),
      glance_step(model::glance_step(subject.precision())),
      glance_bias(model::glance_bias(subject.precision())),
      bias(bias_of(subject)),
      fine_enough(model::fine_enough(subject.precision())),
      coarsest(model::coarsest_bound(subject.precision())),
      solver_error(model::accuracy_margin * subject.rounding.accuracy),
      forgiven(subject.rounding.forgiven()) {}

void Tuning::relax_for(DType served) {
  goal = model::oracle_goal(served);
  bias = std::max(bias, model::oracle_bias(served));
  if (served <= DType::float32) return;
  fine_enough = model::fine_enough(served);
  coarsest = fine_enough / model::bounds_to_report;
}

Estimate weigh(const Slopes& slopes, const Tensor& weights) {
  const Sums sums = parallel_sum(weights.size(), [&](Index first, Index last) {
    constexpr Index block = 2048;  // Its several passes then read from the cache.
    Sums total;
    for (; first < last; first += block) {
      total += weigh_stretch(&weights.floats()[first], &slopes.value.floats()[first],
                             &slopes.bound.floats()[first], std::min(block, last - first));
    }
    return total;
  });
  if (!std::isfinite(sums.value) || !std::isfinite(sums.bounds)) return {0, infinity, infinity, 0};
  return {sums.value, sums.bounds, model::random_sum_margin * sums.bound_norm.value(),
          sums.term_norm.value()};
}

Tensor whiten(const Tensor& weights, const Slopes& slopes, const Tuning& tuning, double spread) {
  const double* const bound = slopes.bound.floats().data();
  const Extent extent = parallel_sum(weights.size(), [&](Index first, Index last) {
    return extent_of_moved(slopes.value.floats().data() + first, bound + first, last - first);
  });
  const double least = -extent.negated_least;
  if (!std::isfinite(least) || (spread > 1 && extent.sum <= spread * least * extent.count)) return {};
  const double smallest = tuning.tiny / tuning.eps / tuning.eps;
  return zip(weights, slopes.bound, [=](double weight, double error) {
    const double ratio = error <= least ? 1 : least / error;
    return weight * (ratio > smallest ? power_of_two_below(ratio) : 0);
  });
}

}  // namespace gradcheck
