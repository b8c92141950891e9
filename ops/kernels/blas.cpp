#include "ops/kernels/blas.h"

#include <cstddef>
#include <mutex>
#include <vector>

// The Fortran interface, declared here because cblas.h may belong to any BLAS on the system. The trailing
// arguments are the lengths of the character arguments.
extern "C" {
int openblas_get_parallel();
void dgemm_(const char* transa, const char* transb, const int* m, const int* n, const int* k,
            const double* alpha, const double* a, const int* lda, const double* b, const int* ldb,
            const double* beta, double* c, const int* ldc, std::size_t, std::size_t);
void dgetrf_(const int* m, const int* n, double* a, const int* lda, int* pivots, int* info);
void dgesvx_(const char* fact, const char* trans, const int* n, const int* nrhs, double* a, const int* lda,
             double* af, const int* ldaf, int* pivots, char* equed, double* r, double* c, double* b,
             const int* ldb, double* x, const int* ldx, double* rcond, double* ferr, double* berr,
             double* work, int* iwork, int* info, std::size_t, std::size_t, std::size_t);
void dgesvd_(const char* jobu, const char* jobvt, const int* m, const int* n, double* a, const int* lda,
             double* s, double* u, const int* ldu, double* vt, const int* ldvt, double* work,
             const int* lwork, int* info, std::size_t, std::size_t);
}

namespace gradcheck::blas {
namespace {

/// A serial build of OpenBLAS hands out its work buffers without a lock, so its callers take turns. Which
/// build is loaded is known only when the program runs.
std::unique_lock<std::mutex> take_turn() {
  static std::mutex turn;
  static const bool is_serial = openblas_get_parallel() == 0;
  return is_serial ? std::unique_lock(turn) : std::unique_lock<std::mutex>();
}

}  // namespace

// Fortran sees every matrix transposed, which each of these allows for.

void multiply(int m, int n, int k, Factor a, Factor b, double* c) {
  const double one = 1;
  const double zero = 0;
  const auto turn = take_turn();
  dgemm_(b.is_transposed ? "T" : "N", a.is_transposed ? "T" : "N", &n, &m, &k, &one, b.entries, &b.row_length,
         a.entries, &a.row_length, &zero, c, &n, 1, 1);
}

double determinant(int n, double* matrix) {
  std::vector<int> pivots(n);
  int info = 0;
  const auto turn = take_turn();
  dgetrf_(&n, &n, matrix, &n, pivots.data(), &info);
  double product = 1;
  for (std::ptrdiff_t i = 0; i < n; ++i)
    product *= pivots[i] == i + 1 ? matrix[i * n + i] : -matrix[i * n + i];
  return product;
}

bool decompose(int n, double* matrix, double* u, double* s, double* vt) {
  const int work_size = 64 * n;
  std::vector<double> work(work_size);
  int info = 0;
  const auto turn = take_turn();
  dgesvd_("A", "A", &n, &n, matrix, &n, s, vt, &n, u, &n, work.data(), &work_size, &info, 1, 1);
  return info == 0;
}

bool solve(int n, double* matrix, int count, double* sides, double* solutions) {
  const std::size_t side = n;
  std::vector<double> factors(side * side), rows(side), scales(side), work(4 * side);
  std::vector<double> forward_error(count + 1), backward_error(count + 1);
  std::vector<int> pivots(side), integer_work(side);
  char equilibrated = 'N';
  double inverse_condition = 0;
  int info = 0;
  const auto turn = take_turn();
  dgesvx_("E", "T", &n, &count, matrix, &n, factors.data(), &n, pivots.data(), &equilibrated, rows.data(),
          scales.data(), sides, &n, solutions, &n, &inverse_condition, forward_error.data(),
          backward_error.data(), work.data(), integer_work.data(), &info, 1, 1, 1);
  return info == 0;
}

}  // namespace gradcheck::blas
