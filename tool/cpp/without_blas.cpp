// Stands in for ops/kernels/blas.cpp. OpenBLAS would start threads in the caller's process, and compete with
// its own BLAS. Here the engine multiplies small matrices, for domains, and never runs a catalogue op.
#include <algorithm>

#include "ops/error.h"
#include "ops/kernels/blas.h"

namespace gradcheck::blas {
namespace {

[[noreturn]] void refuse_lapack() { reject(ErrorKind::invalid_argument, "the C++ library has no LAPACK"); }

double entry_of(const Factor& factor, std::ptrdiff_t row, std::ptrdiff_t column) {
  return factor
      .entries[factor.is_transposed ? column * factor.row_length + row : row * factor.row_length + column];
}

}  // namespace

void multiply(int m, int n, int k, Factor a, Factor b, double* c) {
  std::fill_n(c, std::ptrdiff_t{m} * n, 0.0);
  for (std::ptrdiff_t row = 0; row < m; ++row) {
    for (int inner = 0; inner < k; ++inner) {
      for (int column = 0; column < n; ++column)
        c[row * n + column] += entry_of(a, row, inner) * entry_of(b, inner, column);
    }
  }
}

double determinant(int /*n*/, double* /*matrix*/) { refuse_lapack(); }
bool decompose(int /*n*/, double* /*matrix*/, double* /*u*/, double* /*s*/, double* /*vt*/) {
  refuse_lapack();
}
bool solve(int /*n*/, double* /*matrix*/, int /*count*/, double* /*sides*/, double* /*solutions*/) {
  refuse_lapack();
}

}  // namespace gradcheck::blas
