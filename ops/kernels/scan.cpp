#include "ops/kernels/scan.h"

#include "ops/kernels/arithmetic.h"
#include "ops/kernels/views.h"

namespace gradcheck {

Tensor linear_scan(const Tensor& factors, const Tensor& terms, int axis, bool backwards) {
  const Shape& shape = terms.shape();
  const Index length = shape[axis];
  const Index inner = shape.size(axis + 1, shape.rank());
  const Index previous = backwards ? inner : -inner;
  Tensor y = terms.copy();
  double* const out = y.writable_floats().data();
  const double* const factor = factors.floats().data();
  for (Index block = 0; block < y.size(); block += length * inner) {
    for (Index step = 1; step < length; ++step) {
      const Index row = block + (backwards ? length - 1 - step : step) * inner;
      for (Index i = row; i < row + inner; ++i) out[i] += factor[i] == 0 ? 0 : factor[i] * out[i + previous];
    }
  }
  const auto pullback = [axis, backwards](const Backward& b) {
    const Tensor carried = linear_scan(shift(b.x[0], axis, !backwards), b.dy, axis, !backwards);
    return b.input == 1 ? carried : carried * shift(b.y, axis, backwards);
  };
  return record(std::move(y), pullback, factors, terms);
}

}  // namespace gradcheck
