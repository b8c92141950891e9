#include "ops/kernels/arithmetic.h"

#include <cmath>

#include "ops/kernels/views.h"

namespace gradcheck {

std::pair<Tensor, Tensor> broadcast_pair(const Tensor& a, const Tensor& b) {
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  return {broadcast_to(a, shape), broadcast_to(b, shape)};
}

Tensor operator+(const Tensor& a, const Tensor& b) {
  return binary(a, b, std::plus<>(), [](const Backward& p) { return p.dy; });
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  return binary(a, b, std::minus<>(), [](const Backward& p) { return p.input == 0 ? p.dy : -p.dy; });
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  return binary(a, b, std::multiplies<>(), [](const Backward& p) { return p.dy * p.x[1 - p.input]; });
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  return binary(a, b, std::divides<>(),
                [](const Backward& p) { return p.input == 0 ? p.dy / p.x[1] : -p.dy * (p.y / p.x[1]); });
}

Tensor operator+(const Tensor& x, double term) {
  return record(
      map(x, [term](double v) { return v + term; }), [](const Backward& b) { return b.dy; }, x);
}

Tensor operator*(const Tensor& x, double factor) {
  return record(
      map(x, [factor](double v) { return v * factor; }),
      [factor](const Backward& b) { return b.dy * factor; }, x);
}

Tensor select(const Tensor& mask, const Tensor& a, const Tensor& b) {
  Tensor y = Tensor::uninitialised(mask.shape());
  const std::span<double> out = y.writable_floats();
  for (Index i = 0; i < y.size(); ++i) out[i] = (mask.integers()[i] != 0 ? a : b).floats()[i];
  const auto pullback = [mask](const Backward& p) {
    return p.input == 0 ? select(mask, p.dy, 0) : select(mask, 0, p.dy);
  };
  return record(std::move(y), pullback, a, b);
}

Tensor select(const Tensor& mask, const Tensor& a, double b) {
  return select(mask, a, Tensor::filled(mask.shape(), b));
}

Tensor select(const Tensor& mask, double a, const Tensor& b) {
  return select(mask, Tensor::filled(mask.shape(), a), b);
}

Tensor reciprocal(const Tensor& x) {
  return unary(
      x, [](double v) { return 1 / v; }, [](const Tensor&, const Tensor& y) { return -y * y; });
}

Tensor rsqrt(const Tensor& x) {
  return unary(
      x, [](double v) { return 1 / std::sqrt(v); },
      [](const Tensor&, const Tensor& y) { return y * y * y * -0.5; });
}

Tensor exp(const Tensor& x) {
  return unary(
      x, [](double v) { return std::exp(v); }, [](const Tensor&, const Tensor& y) { return y; });
}

Tensor log(const Tensor& x) {
  return unary(
      x, [](double v) { return std::log(v); },
      [](const Tensor& in, const Tensor&) { return reciprocal(in); });
}

}  // namespace gradcheck
