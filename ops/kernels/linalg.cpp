#include "ops/kernels/linalg.h"

#include <cmath>
#include <limits>

#include "ops/error.h"
#include "ops/kernels/arithmetic.h"
#include "ops/kernels/blas.h"
#include "ops/kernels/views.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

int blas_size(Index size) {
  if (size > std::numeric_limits<int>::max()) {
    reject(ErrorKind::limit_exceeded, "a matrix side of {} is over the limit of BLAS", size);
  }
  return static_cast<int>(size);
}

Tensor transposed(const Tensor& x) { return swap_axes(x, x.rank() - 2, x.rank() - 1); }

bool all_finite(const Tensor& x) {
  return std::ranges::all_of(x.floats(), [](double v) { return std::isfinite(v); });
}

bool is_constant(const Tensor& x) {
  return std::ranges::adjacent_find(x.floats(), std::not_equal_to()) == x.floats().end();
}

Tensor product(const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b) {
  const int rank = a.rank();
  const Index m = a.shape()[transpose_a ? rank - 1 : rank - 2];
  const Index k = a.shape()[transpose_a ? rank - 2 : rank - 1];
  const Index n = b.shape()[transpose_b ? rank - 2 : rank - 1];
  require(k == b.shape()[transpose_b ? rank - 1 : rank - 2], "the inner sizes of {} and {} differ", a.shape(),
          b.shape());
  const Shape batches = a.shape().before(rank - 2);
  const Shape shape = batches + Shape{m, n};
  if (a.size() == 0 || b.size() == 0) return Tensor::zeros(shape);
  // The dy of a sum is constant, which makes all rows or all columns of its products the same.
  constexpr Index worth_repeating = 16;
  const bool repeats_a_row = m >= worth_repeating && is_constant(a);
  if (repeats_a_row || (n >= worth_repeating && is_constant(b))) {
    const auto line = [&] {
      const ElementBudget apart;  // A case's count does not depend on its values.
      return repeats_a_row ? product(Tensor::filled(batches + Shape{1, k}, a.at(0)), b, false, transpose_b)
                           : product(a, Tensor::filled(batches + Shape{k, 1}, b.at(0)), transpose_a, false);
    };
    return broadcast_to(line(), shape);
  }

  Tensor y = Tensor::uninitialised(shape);
  // OpenBLAS runs on one thread, and the pool spreads fixed blocks of rows: -j is never exceeded.
  constexpr Index block = 512;
  const Index blocks = (m + block - 1) / block;
  const Index per_chunk = std::max<Index>(1, (Index{1} << 21) / (std::min(m, block) * n) / k);
  parallel_chunks(batches.size() * blocks, per_chunk, [&](Index first, Index last) {
    for (Index task = first; task < last; ++task) {
      const Index batch = task / blocks;
      const Index row = task % blocks * block;
      blas::multiply(blas_size(std::min(block, m - row)), blas_size(n), blas_size(k),
                     {&a.floats()[batch * m * k + (transpose_a ? row : row * k)], blas_size(a.shape().last()),
                      transpose_a},
                     {&b.floats()[batch * k * n], blas_size(b.shape().last()), transpose_b},
                     &y.writable_floats()[(batch * m + row) * n]);
    }
  });
  return y;
}

double lu_determinant(const double* matrix, int n) {
  if (n == 0) return 1;
  std::vector<double> lu(matrix, matrix + Index{n} * n);
  return blas::determinant(n, lu.data());
}

/// x = u * diag(s) * vt for each matrix of a batch, and the sign of det(u) * det(vt).
struct Svd {
  explicit Svd(const Tensor& x)
      : side(x.shape().last()),
        u(Tensor::filled(x.shape(), std::nan(""))),
        vt(u.copy()),
        s(Tensor::zeros(x.shape().before(x.rank() - 1))),
        signs(x.size() / (side * side)) {
    if (!all_finite(x)) return;
    const int n = blas_size(side);
    Tensor scratch = x.copy();
    for (Index k = 0; k < std::ssize(signs); ++k) {
      const Index at = k * side * side;
      require(blas::decompose(n, &scratch.writable_floats()[at], &u.writable_floats()[at],
                              &s.writable_floats()[k * side], &vt.writable_floats()[at]),
              "the singular value decomposition did not converge");
      signs[k] = std::copysign(1, lu_determinant(&u.floats()[at], n) * lu_determinant(&vt.floats()[at], n));
    }
  }

  /// The signed product of the singular values of matrix k, leaving out numbers i and j.
  [[nodiscard]] double product_without(Index k, Index i, Index j) const {
    double product = signs[k];
    for (Index l = 0; l < side; ++l) product *= l == i || l == j ? 1 : s.floats()[k * side + l];
    return product;
  }

  /// u * core * vt, where `entry(k, i, j)` gives the core.
  template <class Entry>
  [[nodiscard]] Tensor rotate(const Entry& entry) const {
    Tensor core = Tensor::uninitialised(u.shape());
    for (Index at = 0; at < core.size(); ++at) {
      core.writable_floats()[at] = entry(at / (side * side), at / side % side, at % side);
    }
    return matmul(matmul(u, core), vt);
  }

  Index side;
  Tensor u, vt, s;
  std::vector<double> signs;
};

/// The Hessian of det at x, applied to `direction`.
Tensor cofactor_gradient(const Tensor& x, const Tensor& direction) {
  const Svd svd(x);
  const Tensor rotated = matmul(matmul(svd.u, direction.detached(), true, false), svd.vt, false, true);
  const Index n = svd.side;
  Tensor y = svd.rotate([&](Index k, Index i, Index j) {
    const double* const m = &rotated.floats()[k * n * n];
    if (i != j) return -m[j * n + i] * svd.product_without(k, i, j);
    double sum = 0;
    for (Index l = 0; l < n; ++l) sum += l == i ? 0 : m[l * n + l] * svd.product_without(k, i, l);
    return sum;
  });
  const auto pullback = [](const Backward&) -> Gradient {
    reject(ErrorKind::invalid_argument, "det has no third derivative in this library");
  };
  return record(std::move(y), pullback, x, direction);
}

/// det(x) * inverse(x)^T would fail at singular matrices; the decomposition does not.
Tensor cofactors(const Tensor& x) {
  if (x.size() == 0) return x;
  const Svd svd(x);
  Tensor y = svd.rotate([&](Index k, Index i, Index j) { return i == j ? svd.product_without(k, i, i) : 0; });
  return record(
      std::move(y), [](const Backward& b) { return cofactor_gradient(b.x[0], b.dy); }, x);
}

/// The columns of the solution, from those of the right-hand side.
Tensor solve_columns(const Tensor& a, Tensor columns) {
  Tensor x = Tensor::filled(columns.shape(), std::nan(""));
  if (a.size() == 0 || !all_finite(a)) return x;
  const Index side = a.shape().last();
  const Index count = columns.shape()[columns.rank() - 2];
  Tensor scratch = a.copy();
  for (Index k = 0; k < a.size() / (side * side); ++k) {
    require(blas::solve(blas_size(side), &scratch.writable_floats()[k * side * side], blas_size(count),
                        columns.writable_floats().data() + k * side * count,
                        x.writable_floats().data() + k * side * count),
            "matrix {} of the batch is singular to working precision", k);
  }
  return x;
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b) {
  const auto pullback = [transpose_a, transpose_b](const Backward& p) {
    if (p.input == 0) {
      return transpose_a ? matmul(p.x[1], p.dy, transpose_b, true)
                         : matmul(p.dy, p.x[1], false, !transpose_b);
    }
    return transpose_b ? matmul(p.dy, p.x[0], true, transpose_a) : matmul(p.x[0], p.dy, !transpose_a, false);
  };
  return record(product(a, b, transpose_a, transpose_b), pullback, a, b);
}

Tensor solve(const Tensor& a, const Tensor& b) {
  const auto pullback = [](const Backward& p) {
    const Tensor db = solve(transposed(p.x[0]), p.dy);
    return p.input == 1 ? db : -matmul(db, p.y, false, true);
  };
  return record(transposed(solve_columns(a, transposed(b.detached()))), pullback, a, b);
}

Tensor determinant(const Tensor& x) {
  const Index side = x.shape().last();
  Tensor y = Tensor::uninitialised(x.shape().before(x.rank() - 2));
  for (Index k = 0; k < y.size(); ++k) {
    y.writable_floats()[k] = lu_determinant(x.floats().data() + k * side * side, blas_size(side));
  }
  const auto pullback = [](const Backward& b) {
    return reshape(b.dy, b.dy.shape() + Shape{1, 1}) * cofactors(b.x[0]);
  };
  return record(std::move(y), pullback, x);
}

}  // namespace gradcheck
