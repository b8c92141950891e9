#pragma once

#include "ops/tensor.h"

// Dense linear algebra on OpenBLAS. Leading axes are batches and must be equal.
namespace gradcheck {

Tensor matmul(const Tensor& a, const Tensor& b, bool transpose_a = false, bool transpose_b = false);
/// Throws OpError for a matrix that is singular to working precision.
Tensor solve(const Tensor& a, const Tensor& b);
/// Its first and second derivatives are exact at singular matrices too.
Tensor determinant(const Tensor& x);

}  // namespace gradcheck
