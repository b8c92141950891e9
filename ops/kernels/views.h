#pragma once

#include <bitset>

#include "ops/tensor.h"

// Kernels that move values by strides: reshaping, slicing, broadcasting and their adjoints.
namespace gradcheck {

using Axes = std::bitset<max_rank>;

/// Element (i, j, ...) of a view lies at offset + i * strides[0] + j * strides[1] + ...
struct View {
  Shape shape;
  std::array<Index, max_rank> strides{};
  Index offset = 0;

  static View of(const Shape& shape);
  /// A tensor of shape `source`, repeated to fill `shape`.
  static View broadcast(const Shape& source, const Shape& shape);
  /// Keeps `count` positions of an axis: start, start + step, ...
  [[nodiscard]] View narrowed(int axis, Index start, Index count, Index step = 1) const;
};

Tensor read_view(const Tensor& x, const View& view);
/// Zeros of shape `result`, plus x at the view's positions: the adjoint of read_view.
Tensor add_into_view(const Tensor& x, const View& view, const Shape& result);
/// The position of each element of a view, as an int64 tensor.
Tensor view_offsets(const View& view);

Tensor reshape(const Tensor& x, const Shape& shape);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// Sums over the axes along which `shape` broadcasts to x.
Tensor sum_to(const Tensor& x, const Shape& shape);
Tensor permute(const Tensor& x, std::span<const Index> order);
Tensor swap_axes(const Tensor& x, int a, int b);
Tensor narrow(const Tensor& x, int axis, Index start, Index count);
/// Consecutive parts of an axis, whose sizes add up to its length.
Tensors split_axis(const Tensor& x, int axis, std::span<const Index> sizes);
Tensor concatenate(const Tensors& parts, int axis);
/// Moves values one step along an axis, and lets a zero in.
Tensor shift(const Tensor& x, int axis, bool backwards);

/// The shape after reducing over `axes`, which become 1 or go.
Shape reduced_shape(const Shape& shape, Axes axes, bool keepdims);

}  // namespace gradcheck
