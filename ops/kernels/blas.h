#pragma once

// All that the project asks of OpenBLAS. Matrices are row-major and square, but for those of `multiply`.
// Any thread may call these.
namespace gradcheck::blas {

struct Factor {
  const double* entries;
  int row_length;
  bool is_transposed;
};

/// c = a * b, where a counts as m by k and b as k by n.
void multiply(int m, int n, int k, Factor a, Factor b, double* c);
/// Overwrites the matrix.
double determinant(int n, double* matrix);
/// matrix = u * diag(s) * vt. Overwrites the matrix. False if it does not converge.
bool decompose(int n, double* matrix, double* u, double* s, double* vt);
/// Solves for `count` right-hand sides, which lie one after another, as the solutions do. Overwrites the
/// matrix and the sides. False if the matrix is singular to working precision.
bool solve(int n, double* matrix, int count, double* sides, double* solutions);

}  // namespace gradcheck::blas
