#include <bit>
#include <cmath>
#include <set>

#include "ops/families/families.h"

namespace gradcheck {
namespace {

int batch_axes(const Call& c, int available) {
  const Tensor& x = c.input("x");
  const Tensor& indices = c.input("indices");
  const Index given = c.integer("batch_dims");
  const Index batch = given < 0 ? given + indices.rank() : given;
  require(batch >= 0 && batch <= available && batch <= x.rank(),
          "batch_dims {} is out of range for x {} and indices {}", given, x.shape(), indices.shape());
  const auto count = static_cast<int>(batch);
  require(x.shape().before(count) == indices.shape().before(count),
          "the batch axes of x {} and indices {} differ", x.shape(), indices.shape());
  return count;
}

OpDeclaration gather() {
  return {"gather(x, indices:i; axis=0, batch_dims=0)",
          "Slices of `x` along `axis`, as `tf.gather`. A negative `batch_dims` counts from the rank of "
          "`indices`.",
          [](const Call& c) -> Tensors {
            const Tensor& x = c.input("x");
            const Tensor& indices = c.input("indices");
            const Shape& xs = x.shape();
            const int axis = c.axis("axis", x.rank());
            const int batch = batch_axes(c, indices.rank());
            require(batch <= axis, "batch_dims {} is past axis {}", batch, axis);
            Tensor rows = c.checked_rows(indices, xs[axis]);
            if (axis > 0) {
              const Tensor picked = rows;
              const Index per_batch = indices.shape().size(batch, indices.rank());
              const Index blocks_per_batch = xs.size(batch, axis);
              rows = make_rows(checked_multiply(xs.size(0, axis), per_batch), [&](Index i) {
                const Index block = i / per_batch;
                return row_in(block, xs[axis],
                              picked.integers()[block / blocks_per_batch * per_batch + i % per_batch]);
              });
            }
            return {gather_rows(x, rows, xs.size(axis + 1, x.rank()),
                                xs.before(axis) + indices.shape().from(batch) + xs.from(axis + 1))};
          },
          [](Sketch& s) {
            const Shape xs = s.shape(1, 4);
            const int axis = s.axis(xs.rank());
            const int batch = s.draw.small(0, axis);
            const Shape indices = xs.before(batch) + unless_empty(s.shape(0, 2), xs[axis]);
            s.set("batch_dims", s.spell(batch, indices.rank()));
            s.input("x", xs);
            s.input("indices", indices);
          },
          [](const Call& c) -> ValueRules {
            const Shape& xs = c.input("x").shape();
            return {indices_below("indices", {xs[c.axis("axis", xs.rank())]})};
          }};
}

/// The axes of `target`, from `first` on, that the last axis of `indices` addresses.
Shape addressed_axes(const Shape& target, int first, const Tensor& indices) {
  const Index depth = indices.shape().last();
  require(depth <= target.rank() - first, "indices {} hold {} coordinates, too many for shape {}",
          indices.shape(), depth, target);
  return target.between(first, first + static_cast<int>(depth));
}

OpDeclaration gather_nd() {
  const auto batch_of = [](const Call& c) { return batch_axes(c, c.input("indices", 1).rank() - 1); };
  return {
      "gather_nd(x, indices:i; batch_dims=0)",
      "Slices of `x` at the coordinates in the last axis of `indices`, as `tf.gather_nd`.",
      [batch_of](const Call& c) -> Tensors {
        const Tensor& x = c.input("x");
        const Tensor& indices = c.input("indices");
        const int batch = batch_of(c);
        const Shape addressed = addressed_axes(x.shape(), batch, indices);
        const Shape tuples = indices.shape().before(indices.rank() - 1);
        const Shape slice = x.shape().from(batch + addressed.rank());
        const Tensor local = c.coordinate_rows(indices, tuples.size(), addressed);
        const Index per_batch = tuples.size(batch, tuples.rank());
        const Index block = addressed.size();
        const Tensor rows = make_rows(
            local.size(), [&](Index i) { return row_in(i / per_batch, block, local.integers()[i]); });
        return {gather_rows(x, rows, slice.size(), tuples + slice)};
      },
      [](Sketch& s) {
        const Shape xs = s.shape(1, 4);
        const int batch = s.draw.one_in(3) ? s.draw.small(0, xs.rank() - 1) : 0;
        const int depth = s.draw.one_in(16) ? 0 : s.draw.small(1, xs.rank() - batch);
        s.set("batch_dims", batch);
        s.input("x", xs);
        s.input("indices",
                xs.before(batch) + unless_empty(s.shape(0, 2), xs.size(batch, batch + depth)) + Shape{depth});
      },
      [batch_of](const Call& c) -> ValueRules {
        const int batch = batch_of(c);
        return {indices_below("indices", addressed_axes(c.input("x").shape(), batch, c.input("indices")))};
      }};
}

/// Where the updates of a scatter into `target` go.
struct Scatter {
  Scatter(const Call& c, const Shape& target) : updates(c.input("updates")) {
    const Tensor& indices = c.input("indices", 2);
    const Shape addressed = addressed_axes(target, 0, indices);
    const Shape tuples = indices.shape().before(indices.rank() - 1);
    const Shape slice = target.from(addressed.rank());
    require(updates.shape() == tuples + slice, "updates must have shape {}, but have {}", tuples + slice,
            updates.shape());
    rows = c.coordinate_rows(indices, tuples.size(), addressed);
    width = slice.size();
    row_count = addressed.size();
  }

  const Tensor& updates;
  Tensor rows;
  Index width = 0;
  Index row_count = 0;
};

Shape sketch_scatter(Sketch& s) {
  const Shape target = s.shape(1, 3);
  const int depth = s.draw.small(1, target.rank());
  const Shape tuples = unless_empty(s.shape(1, 2), target.size(0, depth));
  s.input("indices", tuples + Shape{depth});
  s.input("updates", tuples + target.from(depth));
  return target;
}

OpDeclaration scatter_nd() {
  return {
      "scatter_nd(indices:i, updates; shape)",
      "Zeros, plus `updates` at the coordinates in the last axis of `indices` (rank 2 or more). Repeats add.",
      [](const Call& c) -> Tensors {
        const Shape shape = c.shape("shape");
        const Scatter scatter(c, shape);
        return {segment_sum_rows(scatter.updates, scatter.rows, scatter.width, shape)};
      },
      [](Sketch& s) { s.set("shape", sketch_scatter(s)); },
      [](const Call& c) -> ValueRules {
        return {indices_below("indices", addressed_axes(c.shape("shape"), 0, c.input("indices", 2)))};
      }};
}

OpDeclaration tensor_scatter(std::string_view declaration, std::string_view meaning,
                             Tensor (*combine)(const Tensor& x, const Scatter&)) {
  return {declaration, meaning,
          [combine](const Call& c) -> Tensors {
            return {combine(c.input("x"), Scatter(c, c.input("x").shape()))};
          },
          [](Sketch& s) { s.input("x", sketch_scatter(s)); },
          [](const Call& c) -> ValueRules {
            return {indices_below("indices", addressed_axes(c.input("x").shape(), 0, c.input("indices", 2)))};
          }};
}

/// The rows of x, then those of the updates.
Tensor pooled(const Tensor& x, const Scatter& scatter) {
  return concatenate({reshape(x, {x.size()}), reshape(scatter.updates, {scatter.updates.size()})}, 0);
}

template <Extreme Which>
Tensor scatter_extreme(const Tensor& x, const Scatter& scatter) {
  const Tensor rows = make_rows(scatter.row_count + scatter.rows.size(), [&](Index i) {
    return i < scatter.row_count ? i : scatter.rows.integers()[i - scatter.row_count];
  });
  return segment_extreme_rows(pooled(x, scatter), rows, scatter.width, x.shape(), Which, 0);
}

OpDeclaration tensor_scatter_update() {
  OpDeclaration op = tensor_scatter(
      "tensor_scatter_update(x, indices:i, updates)",
      "`x` with slices replaced. The last repeat wins, and overwritten updates get zero gradient.",
      [](const Tensor& x, const Scatter& scatter) {
        Tensor sources = make_rows(scatter.row_count, [](Index i) { return i; });
        for (Index k = 0; k < scatter.rows.size(); ++k) {
          const Index row = scatter.rows.integers()[k];
          if (row >= 0) sources.writable_integers()[row] = scatter.row_count + k;
        }
        return gather_rows(pooled(x, scatter), sources, scatter.width, x.shape());
      });
  // Frameworks leave the order of repeated writes open.
  op.also_accepts = [](const Call& c, const Tensors& expected, const Tensors& outputs) {
    const Scatter scatter(c, c.input("x").shape());
    Tensor allowed = expected[0].copy();
    for (Index i = 0; i < scatter.updates.size(); ++i) {
      const Index row = scatter.rows.integers()[i / scatter.width];
      const Index at = row * scatter.width + i % scatter.width;
      if (row >= 0 && outputs[0].at(at) == scatter.updates.at(i))
        allowed.writable_floats()[at] = outputs[0].at(at);
    }
    return std::ranges::equal(allowed.floats(), outputs[0].floats());
  };
  return op;
}

/// The element of x that each index names, along "axis".
Tensor rows_along_axis(const Call& c) {
  const Shape& xs = c.input("x").shape();
  const Tensor& indices = c.input("indices");
  const int axis = c.axis("axis", xs.rank());
  require(indices.rank() == xs.rank() && indices.shape().with(axis, 0) == xs.with(axis, 0),
          "x {} and indices {} must have equal ranks, and equal sizes off axis {}", xs, indices.shape(),
          axis);
  const Index inner = xs.size(axis + 1, xs.rank());
  const Index block = indices.shape()[axis] * inner;
  return make_rows(indices.size(), [&](Index i) {
    return row_in(row_in(i / block, xs[axis], c.index(indices, i, xs[axis])), inner, i % inner);
  });
}

Shape sketch_along_axis(Sketch& s) {
  const Shape xs = s.shape(1, 3);
  const int axis = s.axis(xs.rank());
  const Shape indices = xs.with(axis, xs[axis] == 0 ? 0 : s.size());
  s.input("x", xs);
  s.input("indices", indices);
  return indices;
}

ValueRules embedding_values(const Call& c) {
  return {indices_below("indices", {c.input("weights", 1).shape()[0]})};
}

OpDeclaration embedding() {
  return {"embedding(weights, indices:i; padding_idx=null)",
          "Rows of `weights`. The row `padding_idx` reads as zeros and gets zero gradient.",
          [](const Call& c) -> Tensors {
            const Tensor& weights = c.input("weights", 1);
            const Tensor& indices = c.input("indices");
            const Index count = weights.shape()[0];
            Index padding = no_row;
            if (!c.attribute("padding_idx").is_null()) {
              padding = c.integer("padding_idx");
              require(padding >= -count && padding < count, "padding_idx {} is out of range for {} rows",
                      padding, count);
              if (padding < 0) padding += count;
            }
            const Tensor rows = make_rows(indices.size(), [&](Index i) {
              const Index row = c.index(indices, i, count);
              return row == padding ? no_row : row;
            });
            const Shape row = weights.shape().from(1);
            return {gather_rows(weights, rows, row.size(), indices.shape() + row)};
          },
          [](Sketch& s) {
            const Shape weights = s.shape(2, 2);
            s.input("weights", weights);
            s.input("indices", unless_empty(s.shape(0, 2), weights[0]));
            if (weights[0] > 0 && s.draw.one_in(3)) s.set("padding_idx", s.draw.below(weights[0]));
          },
          embedding_values};
}

/// The bag of each index.
Tensor bags_of(const Tensor& offsets, Index count) {
  const std::span<const Index> starts = offsets.integers();
  for (const Index start : starts) {
    if (start < 0 || start > count) {
      reject(ErrorKind::index_out_of_range, "the offset {} is not in [0, {}]", start, count);
    }
  }
  require(starts.empty() || starts[0] == 0, "the first offset must be 0");
  require(std::is_sorted(starts.begin(), starts.end()), "offsets must not decrease");
  return make_rows(
      count, [&](Index i) { return std::upper_bound(starts.begin(), starts.end(), i) - starts.begin() - 1; });
}

OpDeclaration embedding_bag() {
  return {"embedding_bag(weights, indices:i, offsets:i; mode=\"sum\")",
          "The `sum`, `mean` or `max` of the rows in each bag; bag k starts at `offsets[k]`. An empty bag "
          "gives zeros.",
          [](const Call& c) -> Tensors {
            const Tensor& weights = c.input("weights", 2, 2);
            const Tensor& indices = c.input("indices", 1, 1);
            const Tensor& offsets = c.input("offsets", 1, 1);
            const std::string& mode = c.choice("mode", {"sum", "mean", "max"});
            const Index width = weights.shape()[1];
            const Tensor bags = bags_of(offsets, indices.size());
            const Tensor rows = gather_rows(weights, c.checked_rows(indices, weights.shape()[0]), width,
                                            {indices.size(), width});
            const Shape result{offsets.size(), width};
            if (mode == "max") return {segment_extreme_rows(rows, bags, width, result, Extreme::max, 0)};
            return {mode == "sum" ? segment_sum_rows(rows, bags, width, result)
                                  : segment_mean_rows(rows, bags, width, result)};
          },
          [](Sketch& s) {
            const Shape weights = s.shape(2, 2);
            s.input("weights", weights);
            s.input("indices", unless_empty({s.size()}, weights[0]));
            s.input("offsets", {s.size(1)});
            s.set("mode", s.draw.pick({"sum", "mean", "max"}));
          },
          [](const Call& c) -> ValueRules {
            return {embedding_values(c)[0],
                    {.input = "offsets",
                     .bounds = Shape{c.input("indices").size() + 1},
                     .sorted = true,
                     .starts_at_zero = true,
                     .checked = false}};
          }};
}

OpDeclaration boolean_mask() {
  return {"boolean_mask(x, mask:b)",
          "The slices of `x` where `mask`, which covers the leading axes, is true.",
          [](const Call& c) -> Tensors {
            const Tensor& x = c.input("x");
            const Tensor& mask = c.input("mask");
            require(mask.rank() <= x.rank() && x.shape().before(mask.rank()) == mask.shape(),
                    "mask {} does not cover the leading axes of x {}", mask.shape(), x.shape());
            std::vector<Index> kept;
            kept.reserve(mask.size());
            for (Index i = 0; i < mask.size(); ++i) {
              if (mask.integers()[i] != 0) kept.push_back(i);
            }
            const Shape count{std::ssize(kept)};
            const Shape slice = x.shape().from(mask.rank());
            return {gather_rows(x, Tensor::of_integers(count, kept), slice.size(), count + slice)};
          },
          [](Sketch& s) {
            const Shape xs = s.shape(1, 3);
            s.input("x", xs);
            s.input("mask", xs.before(s.draw.small(1, xs.rank())));
          }};
}

/// An integer that orders as the value does. The two zeros tie, and NaN is the largest.
Index sort_key(double value) {
  if (std::isnan(value)) return INT64_MAX;
  const auto magnitude = std::bit_cast<Index>(std::abs(value));
  return value < 0 ? -magnitude : magnitude;
}

/// A sort key above a position, so that one comparison also settles a tie.
using Ranked = __int128;

/// The first `k` values of each last axis in sorted order, and their positions. Ties keep their order.
Tensors sorted_prefix(const Tensor& x, Index k, bool descending) {
  const Index length = x.shape().last();
  Tensor positions = Tensor::uninitialised(x.shape().with(x.rank() - 1, k), DType::int32);
  std::vector<Ranked> ranked(positions.size() > 0 ? length : 0);
  const Index direction = descending ? -1 : 1;
  Ranked* const first = ranked.data();
  Index* const out = positions.writable_integers().data();
  for (Index at = 0; at < positions.size(); at += k) {
    const double* const values = &x.floats()[at / k * length];
    for (Index i = 0; i < length; ++i) {
      const Index key = direction * sort_key(values[i]);
      first[i] = Ranked{key} << 64 | i;
    }
    std::nth_element(first, first + k, first + length);
    std::sort(first, first + k);
    for (Index i = 0; i < k; ++i) out[at + i] = static_cast<Index>(first[i]);
  }
  const Tensor rows =
      make_rows(positions.size(), [&](Index i) { return i / k * length + positions.integers()[i]; });
  return {gather_rows(x, rows, 1, positions.shape()), positions};
}

/// More values than this lie so close together that every step of a difference changes their order.
constexpr Index most_sorted = 300;

OpDeclaration top_k() {
  return {"top_k(x; k)",
          "Two outputs: the `k` largest values of the last axis, largest first, and their int32 indices.",
          [](const Call& c) {
            const Tensor& x = c.input("x", 1);
            const Index k = c.integer("k");
            require(k >= 0 && k <= x.shape().last(), "k = {} is not in [0, {}]", k, x.shape().last());
            return sorted_prefix(x, k, true);
          },
          [](Sketch& s) {
            const Shape xs = s.shape(1, 3);
            s.input("x", xs);
            s.set("k", xs.last() == 0 || s.draw.one_in(16)
                           ? 0
                           : s.draw.between(1, std::min(xs.last(), most_sorted)));
          },
          {},
          // Tied values may come from any of their positions.
          [](const Call& c, const Tensors& expected, const Tensors& outputs) {
            const Tensor& x = c.input("x");
            const Index length = x.shape().last();
            std::set<Index> used;
            for (Index i = 0; i < expected[0].size(); ++i) {
              const double position = outputs[1].at(i);
              if (!(position >= 0 && position < static_cast<double>(length))) return false;
              const Index at = i / c.integer("k") * length + static_cast<Index>(position);
              if (!used.insert(at).second || x.at(at) != expected[0].at(i) || x.at(at) != outputs[0].at(i))
                return false;
            }
            return true;
          }};
}

}  // namespace

Family index_ops() {
  return {
      gather(),
      gather_nd(),
      scatter_nd(),
      tensor_scatter("tensor_scatter_add(x, indices:i, updates)", "`x` plus `scatter_nd` of the updates.",
                     [](const Tensor& x, const Scatter& s) {
                       return x + segment_sum_rows(s.updates, s.rows, s.width, x.shape());
                     }),
      tensor_scatter_update(),
      tensor_scatter("tensor_scatter_max(x, indices:i, updates)",
                     "The largest of each element and its updates.", scatter_extreme<Extreme::max>),
      tensor_scatter("tensor_scatter_min(x, indices:i, updates)",
                     "The smallest of each element and its updates.", scatter_extreme<Extreme::min>),
      {"take_along_axis(x, indices:i; axis)", "As NumPy, with equal ranks, and equal sizes off the axis.",
       [](const Call& c) -> Tensors {
         return {gather_rows(c.input("x"), rows_along_axis(c), 1, c.input("indices").shape())};
       },
       sketch_along_axis, gather().values},
      {"scatter_add_along_axis(x, indices:i, updates; axis)",
       "`x` plus the adjoint of `take_along_axis`. `indices` and `updates` have one shape.",
       [](const Call& c) -> Tensors {
         const Tensor& x = c.input("x");
         const Tensor& updates = c.input("updates");
         require(updates.shape() == c.input("indices").shape(), "indices {} and updates {} differ in shape",
                 c.input("indices").shape(), updates.shape());
         return {x + segment_sum_rows(updates, rows_along_axis(c), 1, x.shape())};
       },
       [](Sketch& s) { s.input("updates", sketch_along_axis(s)); }, gather().values},
      embedding(),
      embedding_bag(),
      boolean_mask(),
      top_k(),
      {"sort(x; axis=-1)", "The values in ascending order.",
       [](const Call& c) -> Tensors {
         const Tensor& x = c.input("x");
         const int axis = c.axis("axis", x.rank());
         const int last = x.rank() - 1;
         return {swap_axes(sorted_prefix(swap_axes(x, axis, last), x.shape()[axis], false)[0], axis, last)};
       },
       [](Sketch& s) {
         const Shape xs = s.shape(1, 3);
         const int axis = s.axis(xs.rank());
         s.input("x", xs.with(axis, std::min(xs[axis], most_sorted)));
       }},
  };
}

}  // namespace gradcheck
