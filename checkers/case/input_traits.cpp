#include "checkers/case/input_traits.h"

#include <algorithm>
#include <cmath>

#include "checkers/error_model.h"
#include "ops/kernels/arithmetic.h"
#include "ops/kernels/linalg.h"
#include "ops/kernels/views.h"

namespace gradcheck {
namespace {

using enum InputDomain;

/// A batch of real or complex matrices. A real one has no imaginary tensor.
struct Matrices {
  Tensor re;
  Tensor im = {};

  static Matrices of(const Tensor& input, bool is_complex) {
    if (!is_complex) return {input};
    const int last = input.rank() - 1;
    const Shape shape = input.shape().before(last);
    return {reshape(narrow(input, last, 0, 1), shape), reshape(narrow(input, last, 1, 1), shape)};
  }
  [[nodiscard]] Tensor joined() const {
    const Shape shape = re.shape() + Shape{1};
    return im ? concatenate({reshape(re, shape), reshape(im, shape)}, re.rank()) : re;
  }
  [[nodiscard]] Index rows() const { return re.shape()[re.rank() - 2]; }
  [[nodiscard]] Index columns() const { return re.shape().last(); }

  [[nodiscard]] Matrices adjoint() const {
    const int last = re.rank() - 1;
    return {swap_axes(re, last - 1, last), im ? -swap_axes(im, last - 1, last) : im};
  }
  /// Zeros, but for the entries whose column less their row lies between `low` and `high`.
  [[nodiscard]] Matrices band(Index low, Index high) const {
    Tensor mask = Tensor::uninitialised(re.shape(), DType::boolean);
    for (Index i = 0; i < mask.size(); ++i) {
      const Index offset = i % columns() - i / columns() % rows();
      mask.writable_integers()[i] = static_cast<Index>(offset >= low && offset <= high);
    }
    return {select(mask, re, 0.0), im ? select(mask, im, 0.0) : im};
  }
  [[nodiscard]] Matrices identity() const { return Matrices{Tensor::filled(re.shape(), 1)}.band(0, 0); }

  Matrices operator+(const Matrices& other) const { return {re + other.re, other.im ? im + other.im : im}; }
  Matrices operator*(double factor) const { return {re * factor, im ? im * factor : im}; }
  Matrices operator*(const Matrices& other) const {
    if (!im) return {matmul(re, other.re)};
    return {matmul(re, other.re) - matmul(im, other.im), matmul(re, other.im) + matmul(im, other.re)};
  }
};

/// Newton's iteration for the nearest orthonormal rows or columns. It converges from singular values
/// below 1.7.
Matrices orthonormalised(Matrices q, int rounds) {
  for (; rounds > 0; --rounds)
    q = q * 1.5 + (q.rows() < q.columns() ? q * q.adjoint() * q : q * (q.adjoint() * q)) * -0.5;
  return q;
}

/// Over the last axis of the tensor as the op sees it.
Tensor row_sums(const Tensor& terms, bool is_complex) {
  const Shape kept = terms.shape().with(terms.rank() - 1, 1);
  return sum_to(terms, is_complex ? kept.with(terms.rank() - 2, 1) : kept);
}

double largest_size(const Tensor& tensor) {
  double largest = 0;
  for (const double value : tensor.floats()) {
    if (std::isnan(value)) return value;
    largest = std::max(largest, std::abs(value));
  }
  return largest;
}

/// By elimination, on the real matrix [re, -im; im, re].
bool is_positive_definite(const Matrices& m) {
  const int last = m.re.rank() - 1;
  Tensor real =
      m.im ? concatenate({concatenate({m.re, -m.im}, last), concatenate({m.im, m.re}, last)}, last - 1)
           : m.re.copy();
  const Index n = real.shape().last();
  for (Index start = 0; start < real.size(); start += n * n) {
    double* const a = &real.writable_floats()[start];
    for (Index k = 0; k < n; ++k) {
      if (!(a[k * n + k] > 0)) return false;
      for (Index i = k + 1; i < n; ++i) {
        for (Index j = k + 1; j < n; ++j) a[i * n + j] -= a[i * n + k] * a[k * n + j] / a[k * n + k];
      }
    }
  }
  return true;
}

}  // namespace

std::optional<std::string_view> InputTraits::misfit(const Tensor& input) const {
  if (is_complex && (input.rank() == 0 || input.shape().last() != 2)) return "a real and an imaginary part";
  if (!domain) return std::nullopt;
  const Shape shape = shape_of(input);
  if (!input.is_float()) return "floats";
  if (domain == simplex && is_complex) return "real numbers";
  if (domain >= unit) return shape.rank() < 1 ? std::optional("an axis") : std::nullopt;
  if (shape.rank() < 2) return "two axes";
  if (domain <= spd && shape.last() != shape[shape.rank() - 2]) return "square matrices";
  return std::nullopt;
}

Tensor InputTraits::retracted(const Tensor& near) const {
  if (!domain || near.size() == 0) return near;
  if (domain == unit) return near * rsqrt(row_sums(near * near, is_complex));
  if (domain == simplex) return near / row_sums(near, false);
  const Matrices m = Matrices::of(near, is_complex);
  if (domain == lower) return m.band(-m.rows(), 0).joined();
  if (domain == upper) return m.band(0, m.columns()).joined();
  if (domain == orthogonal) return orthonormalised(m, model::retraction_rounds).joined();
  const Matrices below = m.band(-m.rows(), -1);
  return (below + below.adjoint() + Matrices{m.re}.band(0, 0)).joined();
}

bool InputTraits::is_in_domain(const Tensor& input) const {
  if (!domain || input.size() == 0) return true;
  const Tensor values = input.converted_to(DType::float64);
  const double largest = largest_size(map(values, [](double v) { return std::isfinite(v) ? v : 0; }));
  if (!(largest_size(retracted(values) - values) <= model::domain_share(input.dtype()) * largest))
    return false;
  if (domain == simplex) return std::ranges::min(values.floats()) >= 0;
  if (domain == orthogonal) {
    // A matrix of lower rank is at rest under the iteration too.
    const Matrices m = Matrices::of(values, is_complex);
    const Matrices gram = m.rows() < m.columns() ? m * m.adjoint() : m.adjoint() * m;
    return std::round(largest_size(gram.re - gram.identity().re) * 4) == 0;
  }
  return domain != spd || is_positive_definite(Matrices::of(values, is_complex));
}

Tensor InputTraits::moved_into_domain(const Tensor& input) const {
  if (!domain || input.size() == 0) return input;
  Tensor values = input.converted_to(DType::float64);
  if (domain == simplex) values = map(values, [](double v) { return std::abs(v) + 0.25; });
  if (domain == unit) values = map(values, [](double v) { return v == 0 ? 0.25 : v; });
  if (domain > symmetric && domain < unit) {
    const Matrices m = Matrices::of(values, is_complex);
    const auto size = static_cast<double>(std::max(m.rows(), m.columns()));
    // No singular value of this is above 1.
    const Matrices small = m * (1 / (size * std::max(largest_size(values), 1e-300) * (is_complex ? 1.5 : 1)));
    if (domain == spd) values = (small * small.adjoint() * size + m.identity()).joined();
    if (domain == lower || domain == upper) values = (small + m.identity() * 1.5).joined();
    constexpr int rounds_from_afar = 64;
    if (domain == orthogonal)
      values = orthonormalised(small + m.identity() * (1 / (16 * size)), rounds_from_afar).joined();
  }
  return retracted(values).converted_to(input.dtype());
}

bool lies_in(const Tensor& tensor, const std::pair<double, double>& range) {
  const Tensor exact = Tensor::of({2}, {range.first, range.second});
  const Tensor ends = tensor.is_float() ? exact.converted_to(tensor.dtype()) : exact;
  for (Index i = 0; i < tensor.size(); ++i) {
    if (tensor.at(i) < std::min(ends.at(0), range.first) || tensor.at(i) > std::max(ends.at(1), range.second))
      return false;
  }
  return true;
}

Tensor conjugated(const Tensor& parts) {
  Tensor flipped = parts.copy();
  for (Index i = 1; i < flipped.size(); i += 2) flipped.writable_floats()[i] *= -1;
  return flipped;
}

}  // namespace gradcheck
