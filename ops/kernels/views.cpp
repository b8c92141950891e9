#include "ops/kernels/views.h"

#include <numeric>

#include "ops/error.h"
#include "ops/tape.h"
#include "ops/vectorise.h"

namespace gradcheck {
namespace {

/// Calls `run(position, offset, length, stride)` for each stretch of the view's innermost axis,
/// after merging axes that follow each other in memory.
template <class Run>
void for_each_run(const View& view, const Run& run) {
  const Index total = view.shape.size();
  if (total == 0) return;
  std::array<Index, max_rank> sizes{1};
  std::array<Index, max_rank> strides{};
  int outermost = 0;
  for (int axis = view.shape.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1) continue;
    if (sizes[outermost] > 1 && view.strides[axis] == strides[outermost] * sizes[outermost]) {
      sizes[outermost] *= view.shape[axis];
      continue;
    }
    if (sizes[outermost] > 1) ++outermost;
    sizes[outermost] = view.shape[axis];
    strides[outermost] = view.strides[axis];
  }
  std::array<Index, max_rank> counters{};
  Index offset = view.offset;
  for (Index position = 0; position < total; position += sizes[0]) {
    run(position, offset, sizes[0], strides[0]);
    for (int axis = 1; axis <= outermost; ++axis) {
      offset += strides[axis];
      if (++counters[axis] < sizes[axis]) break;
      offset -= strides[axis] * sizes[axis];
      counters[axis] = 0;
    }
  }
}

template <class T>
void copy_runs(const View& view, const T* __restrict x, T* __restrict out) {
  for_each_run(view, [&](Index position, Index offset, Index length, Index stride) {
    for (Index i = 0; i < length; ++i) out[position + i] = x[offset + i * stride];
  });
}

GRADCHECK_VECTORISED void add_runs(const View& view, const double* __restrict x, double* __restrict out) {
  for_each_run(view, [&](Index position, Index offset, Index length, Index stride) {
    if (stride == 0) {
      out[offset] += sum_of(length, [&](Index i) { return x[position + i]; });
    } else {
      for (Index i = 0; i < length; ++i) out[offset + i * stride] += x[position + i];
    }
  });
}

}  // namespace

View View::of(const Shape& shape) {
  View view{shape};
  Index stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    view.strides[axis] = stride;
    stride = checked_multiply(stride, shape[axis]);
  }
  return view;
}

View View::broadcast(const Shape& source, const Shape& shape) {
  const int added = shape.rank() - source.rank();
  require(added >= 0, "cannot broadcast {} to {}", source, shape);
  const View dense = of(source);
  View view{shape};
  for (int axis = 0; axis < source.rank(); ++axis) {
    require(source[axis] == 1 || source[axis] == shape[axis + added], "cannot broadcast {} to {}", source,
            shape);
    view.strides[axis + added] = source[axis] == 1 ? 0 : dense.strides[axis];
  }
  return view;
}

View View::narrowed(int axis, Index start, Index count, Index step) const {
  View view = *this;
  view.shape = shape.with(axis, count);
  if (count > 0) view.offset += start * strides[axis];
  if (count > 1) view.strides[axis] *= step;
  return view;
}

Tensor read_view(const Tensor& x, const View& view) {
  Tensor y = Tensor::uninitialised(view.shape, x.dtype());
  if (x.is_float()) {
    copy_runs(view, x.floats().data(), y.writable_floats().data());
  } else {
    copy_runs(view, x.integers().data(), y.writable_integers().data());
  }
  const auto pullback = [view](const Backward& b) { return add_into_view(b.dy, view, b.x[0].shape()); };
  return record(std::move(y), pullback, x);
}

Tensor add_into_view(const Tensor& x, const View& view, const Shape& result) {
  Tensor y = Tensor::zeros(result);
  add_runs(view, x.floats().data(), y.writable_floats().data());
  return record(
      std::move(y), [view](const Backward& b) { return read_view(b.dy, view); }, x);
}

Tensor view_offsets(const View& view) {
  Tensor offsets = Tensor::uninitialised(view.shape, DType::int64);
  Index* const out = offsets.writable_integers().data();
  for_each_run(view, [&](Index position, Index offset, Index length, Index stride) {
    for (Index i = 0; i < length; ++i) out[position + i] = offset + i * stride;
  });
  return offsets;
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return record(
      x.viewed_as(shape), [](const Backward& b) { return reshape(b.dy, b.x[0].shape()); }, x);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : read_view(x, View::broadcast(x.shape(), shape));
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : add_into_view(x, View::broadcast(shape, x.shape()), shape);
}

Tensor permute(const Tensor& x, std::span<const Index> order) {
  if (std::is_sorted(order.begin(), order.end())) return x;
  const View dense = View::of(x.shape());
  View view;
  for (const Index axis : order) {
    view.strides[view.shape.rank()] = dense.strides[axis];
    view.shape.push_back(x.shape()[static_cast<int>(axis)]);
  }
  return read_view(x, view);
}

Tensor swap_axes(const Tensor& x, int a, int b) {
  std::array<Index, max_rank> order{};
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[a], order[b]);
  return permute(x, std::span(order).first(x.rank()));
}

Tensor narrow(const Tensor& x, int axis, Index start, Index count) {
  return read_view(x, View::of(x.shape()).narrowed(axis, start, count));
}

Tensors split_axis(const Tensor& x, int axis, std::span<const Index> sizes) {
  // The gradient of each part is as large as what it was cut from, so many are cut from groups, level by
  // level.
  constexpr std::size_t most_parts = 8;
  const std::size_t group = (sizes.size() + most_parts - 1) / most_parts;
  Tensors parts;
  Index start = 0;
  for (std::size_t first = 0; first < sizes.size(); first += group) {
    const std::span<const Index> members = sizes.subspan(first, std::min(group, sizes.size() - first));
    const Index length = std::accumulate(members.begin(), members.end(), Index{0});
    Tensor part = narrow(x, axis, start, length);
    start += length;
    if (members.size() == 1) {
      parts.push_back(std::move(part));
    } else {
      std::ranges::move(split_axis(part, axis, members), std::back_inserter(parts));
    }
  }
  return parts;
}

Tensor concatenate(const Tensors& parts, int axis) {
  const Shape& first = parts.front().shape();
  std::vector<Index> starts;
  starts.reserve(parts.size());
  Index length = 0;
  for (const Tensor& part : parts) {
    require(part.rank() == first.rank() && part.shape().with(axis, 0) == first.with(axis, 0),
            "shapes {} and {} differ off axis {}", first, part.shape(), axis);
    starts.push_back(length);
    length = checked_add(length, part.shape()[axis]);
  }
  Tensor y = Tensor::zeros(first.with(axis, length));
  for (std::size_t k = 0; k < parts.size(); ++k) {
    add_runs(View::of(y.shape()).narrowed(axis, starts[k], parts[k].shape()[axis]), parts[k].floats().data(),
             y.writable_floats().data());
  }
  const auto pullback = [starts = std::move(starts), axis](const Backward& b) {
    return narrow(b.dy, axis, starts[b.input], b.x[b.input].shape()[axis]);
  };
  return record(std::move(y), pullback, parts);
}

Tensor shift(const Tensor& x, int axis, bool backwards) {
  const Index kept = std::max<Index>(x.shape()[axis] - 1, 0);
  return add_into_view(narrow(x, axis, backwards ? 1 : 0, kept),
                       View::of(x.shape()).narrowed(axis, backwards ? 0 : 1, kept), x.shape());
}

Shape reduced_shape(const Shape& shape, Axes axes, bool keepdims) {
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (keepdims || !axes[axis]) result.push_back(axes[axis] ? 1 : shape[axis]);
  }
  return result;
}

}  // namespace gradcheck
