#include <limits>

#include "ops/families/families.h"
#include "ops/kernels/scan.h"
#include "ops/kernels/softmax.h"

namespace gradcheck {
namespace {

enum class OfNothing : bool { finite, not_finite };

/// `reduce(x, axes, kept)` returns a tensor of shape `kept`, in which the axes have size 1.
OpDeclaration reduction(std::string_view declaration, std::string_view meaning, OfNothing of_nothing,
                        Tensor (*reduce)(const Tensor&, Axes, const Shape&), Domain domain = {}) {
  return {declaration, meaning,
          [reduce](const Call& c) -> Tensors {
            const Tensor& x = c.input("x");
            const Axes axes = c.axes("axes", x.rank());
            const Shape result = reduced_shape(x.shape(), axes, c.flag("keepdims"));
            return {reshape(reduce(x, axes, reduced_shape(x.shape(), axes, true)), result)};
          },
          [of_nothing](Sketch& s) {
            Shape shape = s.shape(0, 4);
            s.axes("axes", shape.rank());
            s.flag("keepdims");
            // Frameworks rightly differ on the mean or maximum of nothing.
            const auto listed = s.attributes.find("axes");
            for (int axis = 0; axis < shape.rank() && of_nothing == OfNothing::not_finite; ++axis) {
              const auto names_it = [&](const Attribute& a) {
                return normalise_axis(integer_of(a, "axis"), shape.rank(), "axis") == axis;
              };
              if (listed == s.attributes.end() ||
                  std::ranges::any_of(*listed->second.as<Attribute::List>(), names_it)) {
                shape = shape.with(axis, std::max<Index>(shape[axis], 1));
              }
            }
            s.input("x", shape);
          },
          [domain](const Call&) -> ValueRules { return {floats_in("x", domain)}; }};
}

/// The element of the result that each element of x belongs to.
Tensor groups(const Tensor& x, const Shape& kept) { return view_offsets(View::broadcast(kept, x.shape())); }

OpDeclaration cumulative(std::string_view declaration, std::string_view meaning,
                         Tensor (*scan)(const Tensor& x, int axis, bool exclusive, bool reverse)) {
  return {declaration, meaning,
          [scan](const Call& c) -> Tensors {
            const Tensor& x = c.input("x");
            const int axis = c.axis("axis", x.rank());
            const bool exclusive = c.flag("exclusive");
            return {scan(x, axis, exclusive, c.flag("reverse"))};
          },
          [](Sketch& s) {
            s.input("x", s.shape(1, 3));
            s.axis(s.inputs[0].rank());
            s.flag("exclusive");
            s.flag("reverse");
          }};
}

}  // namespace

Family reduce_ops() {
  using enum OfNothing;
  return {
      reduction("reduce_sum(x; axes=null, keepdims=false)",
                "The sum over `axes`: `null` is all of them, and `[]` is none.", finite,
                [](const Tensor& x, Axes, const Shape& kept) { return sum_to(x, kept); }),
      reduction("reduce_mean(x; axes=null, keepdims=false)", "The mean.", not_finite,
                [](const Tensor& x, Axes, const Shape& kept) {
                  const Index count = x.size() / std::max<Index>(kept.size(), 1);
                  return sum_to(x, kept) / Tensor::filled(kept, static_cast<double>(count));
                }),
      reduction("reduce_prod(x; axes=null, keepdims=false)", "The product. Its gradient is exact at zeros.",
                finite,
                [](const Tensor& x, Axes, const Shape& kept) {
                  return segment_product_rows(x, groups(x, kept), 1, kept);
                }),
      reduction("reduce_max(x; axes=null, keepdims=false)", "The maximum. Ties share the gradient equally.",
                not_finite,
                [](const Tensor& x, Axes, const Shape& kept) {
                  return segment_extreme_rows(x, groups(x, kept), 1, kept, Extreme::max, -infinity);
                }),
      reduction("reduce_min(x; axes=null, keepdims=false)", "The minimum. Ties share the gradient equally.",
                not_finite,
                [](const Tensor& x, Axes, const Shape& kept) {
                  return segment_extreme_rows(x, groups(x, kept), 1, kept, Extreme::min, infinity);
                }),
      reduction("logsumexp(x; axes=null, keepdims=false)", "`log(sum(exp(x)))`, without overflow.",
                not_finite, [](const Tensor& x, Axes axes, const Shape&) { return logsumexp(x, axes); },
                {.extremes = true}),
      cumulative("cumsum(x; axis=0, exclusive=false, reverse=false)", "The running sum.",
                 [](const Tensor& x, int axis, bool exclusive, bool reverse) {
                   return linear_scan(Tensor::filled(x.shape(), 1), exclusive ? shift(x, axis, reverse) : x,
                                      axis, reverse);
                 }),
      cumulative("cumprod(x; axis=0, exclusive=false, reverse=false)",
                 "The running product. Its gradient is exact at zeros.",
                 [](const Tensor& x, int axis, bool exclusive, bool reverse) {
                   const Tensor ones = Tensor::filled(x.shape(), 1);
                   const Tensor before =
                       linear_scan(shift(x, axis, reverse), ones - shift(ones, axis, reverse), axis, reverse);
                   return exclusive ? before : before * x;
                 }),
  };
}

}  // namespace gradcheck
