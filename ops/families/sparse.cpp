#include <limits>

#include "ops/families/families.h"

namespace gradcheck {
namespace {

/// The flat offset in `shape` of each entry of a COO tensor.
Tensor entry_offsets(const Call& c, const Shape& shape, std::string_view indices_name = "indices",
                     std::string_view values_name = "values") {
  const Tensor& indices = c.input(indices_name, 2, 2);
  const Tensor& values = c.input(values_name, 1, 1);
  require(indices.shape() == Shape{values.size(), shape.rank()}, "{} must have shape [{}, {}], but has {}",
          indices_name, values.size(), shape.rank(), indices.shape());
  return c.coordinate_rows(indices, values.size(), shape);
}

/// The distinct offsets in order, and the place of each given offset among them.
struct Grouping {
  explicit Grouping(const Tensor& offsets) : distinct(offsets.integers().begin(), offsets.integers().end()) {
    std::erase(distinct, no_row);
    std::sort(distinct.begin(), distinct.end());
    const auto kept = std::ssize(distinct);
    distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
    has_repeats = std::ssize(distinct) < kept;
    places = make_rows(offsets.size(), [&](Index i) -> Index {
      const Index offset = offsets.integers()[i];
      return offset < 0 ? no_row
                        : std::lower_bound(distinct.begin(), distinct.end(), offset) - distinct.begin();
    });
  }

  std::vector<Index> distinct;
  Tensor places;
  bool has_repeats = false;
};

/// Applies `f` to every offset that names an entry.
template <class F>
Tensor map_offsets(const Tensor& offsets, const F& f) {
  return make_rows(offsets.size(),
                   [&](Index i) { return offsets.integers()[i] < 0 ? no_row : f(offsets.integers()[i]); });
}

Index sketch_entries(Sketch& s, const Shape& shape, bool distinct = false, const std::string& prefix = "") {
  const Index count =
      std::min(s.size(), distinct || shape.size() == 0 ? shape.size() : std::numeric_limits<Index>::max());
  s.input(prefix + "indices", {count, shape.rank()});
  s.input(prefix + "values", {count});
  return count;
}

void sketch_with_dense(Sketch& s) {
  const Shape shape = s.shape(1, 3);
  sketch_entries(s, shape);
  s.input("dense", shape);
}

ValueRules inside_dense(const Call& c) { return {indices_below("indices", c.input("dense").shape())}; }
ValueRules inside_shape(const Call& c) { return {indices_below("indices", c.shape("shape"))}; }
ValueRules distinct_inside_shape(const Call& c) {
  return {{.input = "indices", .bounds = c.shape("shape"), .distinct = true}};
}

OpDeclaration sparse_to_dense() {
  return {"sparse_to_dense(indices:i, values, default_value; shape)",
          "`values` (a vector or a scalar) at `indices`, and the scalar `default_value` elsewhere; both have "
          "gradients. "
          "1-d `indices` serve a 1-d shape. Repeats are refused.",
          [](const Call& c) -> Tensors {
            const Shape shape = c.shape("shape");
            const Tensor& indices = c.input("indices", 1, 2);
            const Tensor& values = c.input("values", 0, 1);
            const Tensor& fallback = c.input("default_value", 0, 0);
            const Index count = indices.shape()[0];
            require((indices.rank() == 1 ? 1 : indices.shape()[1]) == shape.rank(),
                    "indices {} do not address shape {}", indices.shape(), shape);
            require(values.rank() == 0 || values.size() == count, "there are {} values for {} indices",
                    values.size(), count);
            const Tensor offsets = c.coordinate_rows(indices, count, shape);
            require(!Grouping(offsets).has_repeats, "indices hold a repeat");
            const Tensor written = mask_of(segment_sum_rows(Tensor::filled({count}, 1), offsets, 1, shape),
                                           [](double n) { return n > 0; });
            return {select(written, segment_sum_rows(broadcast_to(values, {count}), offsets, 1, shape),
                           broadcast_to(fallback, shape))};
          },
          [](Sketch& s) {
            const Shape shape = s.shape(1, 3);
            const Index count = sketch_entries(s, shape, true);
            if (shape.rank() == 1 && s.draw.one_in(3)) s.input("indices", {count});
            if (s.draw.one_in(4)) s.input("values", {});
            s.input("default_value", {});
            s.set("shape", shape);
          },
          distinct_inside_shape};
}

OpDeclaration sparse_add() {
  return {
      "sparse_add(a_indices:i, a_values, b_indices:i, b_values; shape)",
      "Two outputs: the union's int32 indices in row-major order, each once, and its values, zero sums "
      "included.",
      [](const Call& c) -> Tensors {
        const Shape shape = c.shape("shape");
        const Tensor a = entry_offsets(c, shape, "a_indices", "a_values");
        const Tensor b = entry_offsets(c, shape, "b_indices", "b_values");
        const Grouping both(make_rows(a.size() + b.size(), [&](Index i) {
          return i < a.size() ? a.integers()[i] : b.integers()[i - a.size()];
        }));
        const Index count = std::ssize(both.distinct);
        Tensor indices = Tensor::uninitialised({count, shape.rank()}, DType::int64);
        for (Index k = 0; k < count; ++k) {
          std::ranges::copy(shape.coordinates(both.distinct[k]),
                            indices.writable_integers().data() + k * shape.rank());
        }
        const Tensor values = concatenate({c.input("a_values"), c.input("b_values")}, 0);
        return {indices.converted_to(DType::int32), segment_sum_rows(values, both.places, 1, {count})};
      },
      [](Sketch& s) {
        const Shape shape = s.shape(1, 3);
        sketch_entries(s, shape, false, "a_");
        sketch_entries(s, shape, false, "b_");
        s.set("shape", shape);
      },
      [](const Call& c) -> ValueRules {
        return {indices_below("a_indices", c.shape("shape")), indices_below("b_indices", c.shape("shape"))};
      }};
}

OpDeclaration sparse_dense_matmul() {
  return {
      "sparse_dense_matmul(indices:i, values, b; shape, adjoint_a=false, adjoint_b=false)",
      "A sparse matrix times a dense one.",
      [](const Call& c) -> Tensors {
        const Shape shape = c.shape("shape");
        require(shape.rank() == 2, "shape must have rank 2, but is {}", shape);
        const bool adjoint = c.flag("adjoint_a");
        const Tensor b = swap_axes(c.input("b", 2, 2), 0, c.flag("adjoint_b") ? 1 : 0);
        require(shape[adjoint ? 0 : 1] == b.shape()[0], "the inner sizes of {} and b {} differ", shape,
                c.input("b").shape());
        const Tensor offsets = entry_offsets(c, shape);
        const Tensor rows = map_offsets(offsets, [&](Index at) { return at / shape[1]; });
        const Tensor columns = map_offsets(offsets, [&](Index at) { return at % shape[1]; });
        const Index width = b.shape()[1];
        const Tensor terms = gather_rows(b, adjoint ? rows : columns, width, {offsets.size(), width}) *
                             reshape(c.input("values"), {offsets.size(), 1});
        return {segment_sum_rows(terms, adjoint ? columns : rows, width, {shape[adjoint ? 1 : 0], width})};
      },
      [](Sketch& s) {
        const Shape shape = s.shape(2, 2);
        const Index inner = shape[s.flag("adjoint_a") ? 0 : 1];
        const Index width = s.size();
        s.input("b", s.flag("adjoint_b") ? Shape{width, inner} : Shape{inner, width});
        sketch_entries(s, shape);
        s.set("shape", shape);
      },
      inside_shape};
}

OpDeclaration sparse_reduce_sum() {
  return {
      "sparse_reduce_sum(indices:i, values; shape, axes=null, keepdims=false)",
      "As `reduce_sum`, with a dense result.",
      [](const Call& c) -> Tensors {
        const Shape shape = c.shape("shape");
        const Axes axes = c.axes("axes", shape.rank());
        const View into = View::broadcast(reduced_shape(shape, axes, true), shape);
        const Tensor rows = map_offsets(entry_offsets(c, shape), [&](Index at) {
          Index row = 0;
          for (int axis = shape.rank() - 1; axis >= 0; at /= shape[axis--])
            row += at % shape[axis] * into.strides[axis];
          return row;
        });
        return {segment_sum_rows(c.input("values"), rows, 1, reduced_shape(shape, axes, c.flag("keepdims")))};
      },
      [](Sketch& s) {
        const Shape shape = s.shape(1, 3);
        sketch_entries(s, shape);
        s.set("shape", shape);
        s.axes("axes", shape.rank());
        s.flag("keepdims");
      },
      inside_shape};
}

OpDeclaration sparse_softmax() {
  return {"sparse_softmax(indices:i, values; shape)",
          "The values in their given order, soft-maxed among those that share all but the last coordinate. "
          "Repeats are refused.",
          [](const Call& c) -> Tensors {
            const Shape shape = c.shape("shape");
            require(shape.rank() > 0, "shape needs rank 1 or more");
            const Tensor offsets = entry_offsets(c, shape);
            require(!Grouping(offsets).has_repeats, "indices hold a repeat");
            const Grouping rows(map_offsets(offsets, [&](Index at) { return at / shape.last(); }));
            const Shape groups{std::ssize(rows.distinct)};
            const Tensor& values = c.input("values");
            const auto spread = [&](const Tensor& per_group) {
              return gather_rows(per_group, rows.places, 1, values.shape());
            };
            const Tensor weights = exp(values - spread(segment_extreme_rows(values.detached(), rows.places, 1,
                                                                            groups, Extreme::max, 0)));
            return {weights / spread(segment_sum_rows(weights, rows.places, 1, groups))};
          },
          [](Sketch& s) {
            const Shape shape = s.shape(2, 3);
            sketch_entries(s, shape, true);
            s.set("shape", shape);
          },
          [](const Call& c) -> ValueRules {
            return {distinct_inside_shape(c)[0], floats_in("values", {.extremes = true})};
          }};
}

}  // namespace

Family sparse_ops() {
  return {
      sparse_to_dense(),
      {"sparse_dense_add(indices:i, values, dense)", "`dense` plus the sparse tensor of the same shape.",
       [](const Call& c) -> Tensors {
         const Tensor& dense = c.input("dense");
         return {dense +
                 segment_sum_rows(c.input("values"), entry_offsets(c, dense.shape()), 1, dense.shape())};
       },
       sketch_with_dense, inside_dense},
      sparse_add(),
      sparse_dense_matmul(),
      {"sparse_dense_mul(indices:i, values, dense)", "The values, each times `dense` at its index.",
       [](const Call& c) -> Tensors {
         const Tensor& dense = c.input("dense");
         const Tensor& values = c.input("values");
         return {values * gather_rows(dense, entry_offsets(c, dense.shape()), 1, values.shape())};
       },
       sketch_with_dense, inside_dense},
      sparse_reduce_sum(),
      sparse_softmax(),
  };
}

}  // namespace gradcheck
