#include "ops/kernels/softmax.h"

#include <bit>
#include <cmath>
#include <limits>

#include "ops/kernels/arithmetic.h"
#include "ops/kernels/rows.h"
#include "ops/vectorise.h"

namespace gradcheck {
namespace {

/// exp(x) for x <= 0, to about an ulp. Unlike std::exp it has no branch, so its loop vectorises.
inline double exp_of_negative(double x) {
  constexpr double rounder = 0x1.8p52;  // Adding it leaves the nearest integer in the low bits.
  constexpr double ln2_high = 0x1.62e42feep-1;
  constexpr double ln2_low = 0x1.a39ef35793c76p-33;
  const double clamped = x < -746 ? -746 : x;
  const double shifted = clamped * 0x1.71547652b82fep0 + rounder;
  const double n = shifted - rounder;
  const double r = clamped - n * ln2_high - n * ln2_low;
  const double r2 = r * r;
  const double r4 = r2 * r2;
  const double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
  const double middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
  const double high =
      (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800));
  const double series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
  // 2^(n + 64) is a normal number even where the result is not.
  const auto scale = std::bit_cast<double>((std::bit_cast<std::uint64_t>(shifted) + 1023 + 64) << 52);
  return series * scale * 0x1p-64;
}

GRADCHECK_VECTORISED void softmax_rows(const double* __restrict x, Index rows, Index width,
                                       double* __restrict y) {
  for (Index at = 0; at < rows * width; at += width) {
    const double top = max_of(width, -infinity, [&](Index i) { return x[at + i]; });
    for (Index i = at; i < at + width; ++i) y[i] = x[i] - top;
  }
  for (Index i = 0; i < rows * width; ++i) y[i] = exp_of_negative(y[i]);
  for (Index at = 0; at < rows * width; at += width) {
    const double scale = 1 / sum_of(width, [&](Index i) { return y[at + i]; });
    for (Index i = at; i < at + width; ++i) y[i] *= scale;
  }
}

GRADCHECK_VECTORISED void softmax_gradient_rows(const double* __restrict y, const double* __restrict dy,
                                                Index rows, Index width, double* __restrict dx) {
  for (Index at = 0; at < rows * width; at += width) {
    const double mean = sum_of(width, [&](Index i) { return y[at + i] * dy[at + i]; });
    for (Index i = at; i < at + width; ++i) dx[i] = y[i] * (dy[i] - mean);
  }
}

/// Calls `kernel(first element, rows, width)` over the last axis.
template <class Kernel>
void over_rows(const Tensor& x, const Kernel& kernel) {
  if (x.size() == 0) return;
  const Index width = x.shape().last();
  parallel_chunks(x.size() / width, rows_per_chunk(width),
                  [&](Index first, Index last) { kernel(first * width, last - first, width); });
}

Tensor softmax_gradient(const Tensor& y, const Tensor& dy) {
  Tensor dx = Tensor::uninitialised(y.shape());
  over_rows(y, [&](Index at, Index rows, Index width) {
    softmax_gradient_rows(&y.floats()[at], &dy.floats()[at], rows, width, &dx.writable_floats()[at]);
  });
  const auto pullback = [](const Backward& b) {
    const Tensor& p = b.x[0];
    const Tensor& upstream = b.x[1];
    if (b.input == 1) return softmax_gradient(p, b.dy);
    const Shape column = p.shape().with(p.rank() - 1, 1);
    return b.dy * (upstream - sum_to(p * upstream, column)) - upstream * sum_to(p * b.dy, column);
  };
  return record(std::move(dx), pullback, y, dy);
}

/// A constant, since the result does not depend on it.
Tensor finite_maximum(const Tensor& x, const Shape& kept) {
  const Tensor rows = view_offsets(View::broadcast(kept, x.shape()));
  return map(segment_extreme_rows(x.detached(), rows, 1, kept, Extreme::max, 0),
             [](double top) { return std::isfinite(top) ? top : 0; });
}

}  // namespace

Tensor softmax(const Tensor& x, int axis) {
  const int last = x.rank() - 1;
  if (axis != last) return swap_axes(softmax(swap_axes(x, axis, last), last), axis, last);
  Tensor y = Tensor::uninitialised(x.shape());
  over_rows(x, [&](Index at, Index rows, Index width) {
    softmax_rows(&x.floats()[at], rows, width, &y.writable_floats()[at]);
  });
  return record(
      std::move(y), [](const Backward& b) { return softmax_gradient(b.y, b.dy); }, x);
}

Tensor log_softmax(const Tensor& x, int axis) {
  if (x.size() == 0) return x;
  const Shape kept = x.shape().with(axis, 1);
  const Tensor shifted = x - finite_maximum(x, kept);
  return shifted - log(sum_to(exp(shifted), kept));
}

Tensor logsumexp(const Tensor& x, Axes axes) {
  const Shape kept = reduced_shape(x.shape(), axes, true);
  if (x.size() == 0) return sum_to(x, kept) + -infinity;
  const Tensor top = finite_maximum(x, kept);
  return log(sum_to(exp(x - top), kept)) + top;
}

}  // namespace gradcheck
