#pragma once

#include "ops/parallel.h"
#include "ops/tape.h"

// Elementwise kernels. The operators broadcast.
namespace gradcheck {

/// map, zip and mask_of give constants: the tape does not see them.
template <class F>
Tensor map(const Tensor& x, const F& f) {
  Tensor y = Tensor::uninitialised(x.shape());
  const double* const in = x.floats().data();
  double* const out = y.writable_floats().data();
  parallel_chunks(x.size(), chunk_elements, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) out[i] = f(in[i]);
  });
  return y;
}

/// The shapes must be equal.
template <class F>
Tensor zip(const Tensor& a, const Tensor& b, const F& f) {
  Tensor y = Tensor::uninitialised(a.shape());
  const double* const left = a.floats().data();
  const double* const right = b.floats().data();
  double* const out = y.writable_floats().data();
  parallel_chunks(a.size(), chunk_elements, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) out[i] = f(left[i], right[i]);
  });
  return y;
}

template <class Predicate>
Tensor mask_of(const Tensor& x, const Predicate& holds) {
  Tensor mask = Tensor::uninitialised(x.shape(), DType::boolean);
  std::ranges::transform(x.floats(), mask.writable_integers().begin(), holds);
  return mask;
}

/// Applies f, whose derivative is the tensor `slope(x, y)`.
template <class F, class Slope>
Tensor unary(const Tensor& x, const F& f, const Slope& slope) {
  return record(
      map(x, f), [slope](const Backward& b) { return b.dy * slope(b.x[0], b.y); }, x);
}

std::pair<Tensor, Tensor> broadcast_pair(const Tensor& a, const Tensor& b);

/// Applies f after broadcasting. The pullback sees the broadcast operands; the tape sums back.
template <class F, class Rule>
Tensor binary(const Tensor& a, const Tensor& b, const F& f, const Rule& pullback) {
  if (a.shape() == b.shape()) return record(zip(a, b, f), pullback, a, b);
  const auto [left, right] = broadcast_pair(a, b);
  return record(zip(left, right, f), pullback, left, right);
}

Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor operator+(const Tensor& x, double term);
Tensor operator*(const Tensor& x, double factor);
inline Tensor operator-(const Tensor& x) { return x * -1.0; }

/// `a` where the mask is set, else `b`. All have one shape. Nothing of the other side leaks, NaN included.
Tensor select(const Tensor& mask, const Tensor& a, const Tensor& b);
Tensor select(const Tensor& mask, const Tensor& a, double b);
Tensor select(const Tensor& mask, double a, const Tensor& b);

Tensor reciprocal(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);

}  // namespace gradcheck
