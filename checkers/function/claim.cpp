#include "checkers/function/claim.h"

#include <cmath>
#include <limits>

#include "ops/kernels/arithmetic.h"
#include "ops/kernels/rows.h"
#include "ops/vectorise.h"

namespace gradcheck {
namespace {

constexpr double largest_double = std::numeric_limits<double>::max();

struct Totals {
  double largest = 0;
  double sum = 0;
  double non_zero = 0;
  double non_finite = 0;

  Totals& operator+=(const Totals& other) {
    largest = std::max(largest, other.largest);
    sum += other.sum;
    non_zero += other.non_zero;
    non_finite += other.non_finite;
    return *this;
  }
};

GRADCHECK_VECTORISED Totals totals_of(const double* values, Index count) {
  const auto finite_size = [values](Index i) {
    return std::abs(values[i]) <= largest_double ? std::abs(values[i]) : 0;
  };
  return {max_of(count, 0, finite_size), sum_of(count, finite_size),
          sum_of(count, [&](Index i) { return finite_size(i) > 0 ? 1.0 : 0.0; }),
          sum_of(count, [&](Index i) { return std::abs(values[i]) <= largest_double ? 0.0 : 1.0; })};
}

GRADCHECK_VECTORISED double count_differences(const double* a, const double* b, Index count, double unscale,
                                              double relative, double absolute) {
  return sum_of(count, [&](Index i) {
    return std::abs(a[i] * unscale - b[i]) <= relative * std::abs(b[i]) + absolute ? 0.0 : 1.0;
  });
}

GRADCHECK_VECTORISED double count_non_zero(const double* values, Index count) {
  return sum_of(count, [&](Index i) { return values[i] == 0 ? 0.0 : 1.0; });
}

}  // namespace

Claim::Claim(const Gradient& gradient, const Shape& shape) : shape_(shape), absent_(!gradient) {
  const Index size = shape.size();
  if (absent_ && size > chunk_elements) {
    values_ = Tensor::zeros({0});
    width_ = size;
    rows_ = std::make_shared<const Rows>(Rows{{}, {-1}});
  } else if (absent_) {
    values_ = Tensor::zeros(shape);
  } else if (!gradient.is_sparse() || size <= chunk_elements || 2 * gradient.values.size() > size) {
    values_ = gradient.dense().detached();
  } else {
    width_ = gradient.width;
    Rows rows{{}, std::vector<std::int32_t>(size / width_, -1)};
    const std::span<const Index> given = gradient.rows.integers();
    for (const Index row : given) {
      if (row >= 0) rows.slots[row] = 0;
    }
    for (Index row = 0; row < std::ssize(rows.slots); ++row) {
      if (rows.slots[row] < 0) continue;
      rows.slots[row] = static_cast<std::int32_t>(rows.numbers.size());
      rows.numbers.push_back(row);
    }
    const Tensor places =
        make_rows(std::ssize(given), [&](Index k) { return given[k] < 0 ? no_row : rows.slots[given[k]]; });
    values_ =
        segment_sum_rows(gradient.values.detached(), places, width_, {std::ssize(rows.numbers), width_});
    rows_ = std::make_shared<const Rows>(std::move(rows));
  }
}

Tensor Claim::dense() const {
  if (!rows_) return values_;
  return segment_sum_rows(values_, Tensor::of_integers({std::ssize(rows_->numbers)}, rows_->numbers), width_,
                          shape_);
}

bool Claim::stores_same_entries(const Claim& other) const {
  if (!rows_ || !other.rows_) return !rows_ && !other.rows_;
  return width_ == other.width_ && rows_->numbers == other.rows_->numbers;
}

bool Claim::is_zero() const {
  const std::span<const double> values = stored();
  return values.empty() || (values[0] == 0 && count_non_zero(values.data(), std::ssize(values)) == 0);
}

bool Claim::is_finite() const {
  // Infinity less itself is NaN.
  return count_differences(stored().data(), stored().data(), std::ssize(stored()), 1, 0, 0) == 0;
}

Claim Claim::operator+(const Claim& other) const {
  if (!stores_same_entries(other)) return {zip(dense(), other.dense(), std::plus()), shape_};
  Claim sum = *this;
  sum.values_ = zip(values_, other.values_, std::plus());
  sum.absent_ = absent_ && other.absent_;
  return sum;
}

Magnitudes magnitudes_of(std::span<const double> values) {
  const Totals totals = parallel_sum(std::ssize(values), [&](Index first, Index last) {
    return totals_of(values.data() + first, last - first);
  });
  return {totals.largest, std::min(totals.sum / std::max(totals.non_zero, 1.0), totals.largest),
          totals.non_finite == 0};
}

std::optional<Index> find_difference(const Claim& a, const Claim& b, double scale, double relative,
                                     double absolute) {
  const bool aligned = a.stores_same_entries(b);
  const Index count = aligned ? std::ssize(b.stored()) : b.size();
  const auto none_beyond = [&](double floor) {
    return aligned && parallel_sum(count, [&](Index first, Index last) {
                        return count_differences(a.stored().data() + first, b.stored().data() + first,
                                                 last - first, 1 / scale, relative, floor);
                      }) == 0;
  };
  if (none_beyond(absolute)) return std::nullopt;
  const double floor = absolute + relative * magnitudes_of(b.stored()).mean;
  std::optional<Index> worst;
  double widest = 0;
  for (Index k = 0; k < count; ++k) {
    const Index i = aligned ? b.index_of_stored(k) : k;
    const double left = a.at(i) / scale;
    const double right = b.at(i);
    if (left == right || !std::isfinite(right)) continue;
    const double gap = std::isfinite(left) ? std::abs(left - right) : largest_double;
    if (gap > relative * std::abs(right) + floor && gap > widest) {
      widest = gap;
      worst = i;
    }
  }
  return worst;
}

}  // namespace gradcheck
