#include <limits>

#include "ops/families/families.h"

namespace gradcheck {
namespace {

using Reduction =
    std::function<Tensor(const Tensor& x, const Tensor& rows, Index width, const Shape& result)>;

Reduction mean(double power) {
  return [power](const Tensor& x, const Tensor& rows, Index width, const Shape& result) {
    return segment_mean_rows(x, rows, width, result, power);
  };
}

Reduction extreme(Extreme which, double empty) {
  return [=](const Tensor& x, const Tensor& rows, Index width, const Shape& result) {
    return segment_extreme_rows(x, rows, width, result, which, empty);
  };
}

OpDeclaration unsorted(std::string_view declaration, std::string_view meaning, const Reduction& reduce) {
  return {
      declaration, meaning,
      [reduce](const Call& c) -> Tensors {
        const Tensor& x = c.input("x");
        const Tensor& ids = c.input("segment_ids");
        const Index count = c.integer("num_segments");
        require(count >= 0, "num_segments cannot be negative, but is {}", count);
        require(ids.rank() <= x.rank() && x.shape().before(ids.rank()) == ids.shape(),
                "the shape {} of segment_ids is not a prefix of x's {}", ids.shape(), x.shape());
        const Tensor rows = make_rows(
            ids.size(), [&](Index i) { return ids.integers()[i] < 0 ? no_row : c.index(ids, i, count); });
        const Shape slice = x.shape().from(ids.rank());
        return {reduce(x, rows, slice.size(), Shape{count} + slice)};
      },
      [](Sketch& s) {
        const Shape xs = s.shape(1, 3);
        s.input("x", xs);
        s.input("segment_ids", xs.before(s.draw.one_in(4) ? s.draw.small(0, xs.rank()) : 1));
        s.set("num_segments", s.size());
      },
      [](const Call& c) -> ValueRules {
        return {
            {.input = "segment_ids", .bounds = Shape{c.integer("num_segments")}, .may_be_negative = true}};
      }};
}

Tensor reduce_sorted(const Call& c, const Tensor& x, const Reduction& reduce) {
  const Tensor& ids = c.input("segment_ids", 1, 1);
  require(ids.size() == x.shape()[0], "there are {} segment_ids for {} rows", ids.size(), x.shape()[0]);
  const Tensor rows = c.checked_rows(ids, std::numeric_limits<Index>::max());
  const std::span<const Index> sequence = rows.integers();
  require(std::is_sorted(sequence.begin(), sequence.end()), "segment_ids are not sorted");
  const Shape slice = x.shape().from(1);
  return reduce(x, rows, slice.size(), Shape{sequence.empty() ? 0 : sequence.back() + 1} + slice);
}

ValueRule sorted_ids(const Call& c) {
  return {.input = "segment_ids",
          .bounds = Shape{c.input("segment_ids").size() / 2 + 2},
          .sorted = true,
          .checked = false};
}

OpDeclaration sorted(std::string_view declaration, std::string_view meaning, const Reduction& reduce) {
  return {declaration, meaning,
          [reduce](const Call& c) -> Tensors { return {reduce_sorted(c, c.input("x", 1), reduce)}; },
          [](Sketch& s) {
            s.input("x", s.shape(1, 3));
            s.input("segment_ids", s.inputs[0].shape().before(1));
          },
          [](const Call& c) -> ValueRules { return {sorted_ids(c)}; }};
}

OpDeclaration sparse(std::string_view declaration, std::string_view meaning, const Reduction& reduce) {
  return {declaration, meaning,
          [reduce](const Call& c) -> Tensors {
            const Tensor& x = c.input("x", 1);
            const Tensor& indices = c.input("indices", 1, 1);
            const Shape slice = x.shape().from(1);
            const Tensor rows = c.checked_rows(indices, x.shape()[0]);
            return {reduce_sorted(c, gather_rows(x, rows, slice.size(), indices.shape() + slice), reduce)};
          },
          [](Sketch& s) {
            const Shape xs = s.shape(1, 3);
            const Shape count = unless_empty({s.size()}, xs[0]);
            s.input("x", xs);
            s.input("indices", count);
            s.input("segment_ids", count);
          },
          [](const Call& c) -> ValueRules {
            return {indices_below("indices", {c.input("x", 1).shape()[0]}), sorted_ids(c)};
          }};
}

}  // namespace

Family segment_ops() {
  return {
      unsorted("unsorted_segment_sum(x, segment_ids:i; num_segments)",
               "The sum of the slices with each id. The ids' shape is a prefix of `x`'s, and a negative id "
               "drops its slice.",
               segment_sum_rows),
      unsorted("unsorted_segment_mean(x, segment_ids:i; num_segments)", "Their mean; 0 for an empty segment.",
               mean(1)),
      unsorted("unsorted_segment_sqrt_n(x, segment_ids:i; num_segments)",
               "Their sum over the root of their number; 0 for an empty segment.", mean(0.5)),
      unsorted("unsorted_segment_prod(x, segment_ids:i; num_segments)",
               "Their product; 1 for an empty segment.", segment_product_rows),
      unsorted("unsorted_segment_max(x, segment_ids:i; num_segments)",
               "Their maximum; -inf for an empty segment.", extreme(Extreme::max, -infinity)),
      unsorted("unsorted_segment_min(x, segment_ids:i; num_segments)",
               "Their minimum; inf for an empty segment.", extreme(Extreme::min, infinity)),
      sorted("segment_sum(x, segment_ids:i)",
             "The sum of the rows with each id. Ids are 1-d, sorted and not negative; the result has last id "
             "+ 1 rows.",
             segment_sum_rows),
      sorted("segment_mean(x, segment_ids:i)", "Their mean; 0 for an empty segment.", mean(1)),
      sorted("segment_max(x, segment_ids:i)", "Their maximum; 0 for an empty segment.",
             extreme(Extreme::max, 0)),
      sparse("sparse_segment_sum(x, indices:i, segment_ids:i)", "`gather`, then `segment_sum`.",
             segment_sum_rows),
      sparse("sparse_segment_mean(x, indices:i, segment_ids:i)", "`gather`, then `segment_mean`.", mean(1)),
      sparse("sparse_segment_sqrt_n(x, indices:i, segment_ids:i)",
             "`gather`, then each segment's sum over the root of its size.", mean(0.5)),
  };
}

}  // namespace gradcheck
