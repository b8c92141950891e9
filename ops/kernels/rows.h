#pragma once

#include "ops/tensor.h"

// The kernels behind all index, segment and sparse ops. Each reads a tensor as rows of `width`
// elements. `rows` holds row numbers that the caller has checked; a negative one means no row.
namespace gradcheck {

constexpr Index no_row = -1;

/// Slice k of the result is row `rows[k]` of x, or zeros. Its gradient is row-sparse.
Tensor gather_rows(const Tensor& x, const Tensor& rows, Index width, const Shape& result);

/// Row `rows[k]` of the result adds up slice k of x: the adjoint of gather_rows, and the kernel of
/// unsorted_segment_sum and scatter_nd.
Tensor segment_sum_rows(const Tensor& x, const Tensor& rows, Index width, const Shape& result);

/// The sum, divided by the number of slices raised to `power`: 1 for a mean.
Tensor segment_mean_rows(const Tensor& x, const Tensor& rows, Index width, const Shape& result,
                         double power = 1);

Tensor segment_product_rows(const Tensor& x, const Tensor& rows, Index width, const Shape& result);

enum class Extreme { max, min };

/// Tied slices share the gradient equally. A row that gets no slice holds `empty`.
Tensor segment_extreme_rows(const Tensor& x, const Tensor& rows, Index width, const Shape& result,
                            Extreme extreme, double empty);

/// The slices of x at `positions` along an axis.
Tensor take_along(const Tensor& x, int axis, std::span<const Index> positions);

/// An int64 tensor whose element i is `row_of(i)`.
template <class RowOf>
Tensor make_rows(Index count, const RowOf& row_of) {
  Tensor rows = Tensor::uninitialised({count}, DType::int64);
  Index* const out = rows.writable_integers().data();
  for (Index i = 0; i < count; ++i) out[i] = row_of(i);
  return rows;
}

/// Row `index` of the block of `size` rows numbered `block`; no row if either is none.
inline Index row_in(Index block, Index size, Index index) {
  return block < 0 || index < 0 ? no_row : block * size + index;
}

}  // namespace gradcheck
