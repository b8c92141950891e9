#include "ops/kernels/rows.h"

#include <cmath>
#include <numeric>

#include "ops/kernels/arithmetic.h"
#include "ops/kernels/scan.h"
#include "ops/kernels/views.h"
#include "ops/parallel.h"
#include "ops/tape.h"
#include "ops/vectorise.h"

namespace gradcheck {
namespace {

GRADCHECK_VECTORISED void copy_rows(const double* __restrict x, std::span<const Index> rows, Index width,
                                    double* __restrict out) {
  for (const Index row : rows) {
    if (row < 0) {
      std::fill_n(out, width, 0.0);
    } else {
      for (Index j = 0; j < width; ++j) out[j] = x[row * width + j];
    }
    out += width;
  }
}

GRADCHECK_VECTORISED void add_rows(const double* __restrict x, std::span<const Index> rows, Index width,
                                   double* __restrict out) {
  for (const Index row : rows) {
    if (row >= 0) {
      for (Index j = 0; j < width; ++j) out[row * width + j] += x[j];
    }
    x += width;
  }
}

/// How many slices each element of the result receives.
Tensor slice_counts(const Tensor& rows, Index width, const Shape& result) {
  return segment_sum_rows(Tensor::filled({rows.size(), width}, 1), rows, width, result);
}

}  // namespace

Tensor gather_rows(const Tensor& x, const Tensor& rows, Index width, const Shape& result) {
  Tensor y = Tensor::uninitialised(result);
  double* const out = y.writable_floats().data();
  parallel_chunks(rows.size(), rows_per_chunk(width), [&](Index first, Index last) {
    copy_rows(x.floats().data(), rows.integers().subspan(first, last - first), width, out + first * width);
  });
  const auto pullback = [rows, width](const Backward& b) {
    return Gradient(b.dy, rows, width, b.x[0].shape());
  };
  return record(std::move(y), pullback, x);
}

Tensor segment_sum_rows(const Tensor& x, const Tensor& rows, Index width, const Shape& result) {
  Tensor y = Tensor::zeros(result);
  add_rows(x.floats().data(), rows.integers(), width, y.writable_floats().data());
  const auto pullback = [rows, width](const Backward& b) {
    return gather_rows(b.dy, rows, width, b.x[0].shape());
  };
  return record(std::move(y), pullback, x);
}

Tensor segment_mean_rows(const Tensor& x, const Tensor& rows, Index width, const Shape& result,
                         double power) {
  const Tensor sum = segment_sum_rows(x, rows, width, result);
  return sum / map(slice_counts(rows, width, result),
                   [power](double count) { return std::pow(std::max(count, 1.0), power); });
}

Tensor segment_product_rows(const Tensor& x, const Tensor& rows, Index width, const Shape& result) {
  // A running product that restarts at each segment never divides, so it is exact at zeros.
  const Tensor ones = Tensor::filled(result, 1);
  if (result.size() == 0) return segment_sum_rows(x, rows, width, result);
  const std::span<const Index> row = rows.integers();
  Tensor order = make_rows(rows.size(), [](Index i) { return i; });
  const std::span<Index> slice = order.writable_integers();
  std::stable_sort(slice.begin(), slice.end(), [&](Index a, Index b) { return row[a] < row[b]; });

  const Shape sorted_shape{rows.size(), width};
  Tensor starts = Tensor::zeros(sorted_shape, DType::boolean);
  Tensor ends = Tensor::filled({result.size() / width}, no_row, DType::int64);
  for (Index k = 0; k < rows.size(); ++k) {
    if (k == 0 || row[slice[k]] != row[slice[k - 1]]) {
      std::fill_n(starts.writable_integers().data() + k * width, width, 1);
    }
    if (row[slice[k]] >= 0) ends.writable_integers()[row[slice[k]]] = k;
  }
  const Tensor sorted = gather_rows(x, order, width, sorted_shape);
  const Tensor running = linear_scan(select(starts, 0, sorted), select(starts, sorted, 0), 0, false);
  const Tensor empty = mask_of(slice_counts(rows, width, result), [](double n) { return n == 0; });
  return select(empty, ones, gather_rows(running, ends, width, result));
}

Tensor segment_extreme_rows(const Tensor& x, const Tensor& rows, Index width, const Shape& result,
                            Extreme extreme, double empty) {
  Tensor y = Tensor::filled(result, empty);
  std::vector<bool> reached(width == 0 ? 0 : y.size() / width);
  for (Index k = 0; k < rows.size() && width > 0; ++k) {
    const Index row = rows.integers()[k];
    if (row < 0) continue;
    const double* const slice = x.floats().data() + k * width;
    double* const out = y.writable_floats().data() + row * width;
    const bool first = !reached[row];
    reached[row] = true;
    for (Index j = 0; j < width; ++j) {
      const bool beats = extreme == Extreme::max ? slice[j] > out[j] : slice[j] < out[j];
      if (first || beats || std::isnan(slice[j])) out[j] = slice[j];
    }
  }
  const auto pullback = [rows, width](const Backward& b) {
    const Shape& shape = b.x[0].shape();
    const Tensor wins = zip(b.x[0], gather_rows(b.y.detached(), rows, width, shape),
                            [](double value, double best) { return value == best ? 1.0 : 0.0; });
    const Tensor winners = map(segment_sum_rows(wins, rows, width, b.y.shape()),
                               [](double count) { return std::max(count, 1.0); });
    return wins * gather_rows(b.dy / winners, rows, width, shape);
  };
  return record(std::move(y), pullback, x);
}

Tensor take_along(const Tensor& x, int axis, std::span<const Index> positions) {
  const Shape& shape = x.shape();
  const Index count = std::ssize(positions);
  const Tensor rows = make_rows(checked_multiply(shape.size(0, axis), count), [&](Index i) {
    return row_in(i / count, shape[axis], positions[i % count]);
  });
  return gather_rows(x, rows, shape.size(axis + 1, x.rank()), shape.with(axis, count));
}

}  // namespace gradcheck
