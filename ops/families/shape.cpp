#include <numeric>

#include "ops/families/families.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

Shape sketch_x(Sketch& s, int lowest_rank = 0) {
  const Shape shape = s.shape(lowest_rank, 4);
  s.input("x", shape);
  return shape;
}

std::vector<Index> shuffled(Sketch& s, std::vector<Index> items) {
  for (Index i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[i - s.draw.below(i + 1)]);
  return items;
}

/// Resamples an axis to `count` positions, of which number i reads `source(i)`.
template <class Source>
Tensor resample(const Tensor& x, int axis, Index count, const Source& source) {
  return take_along(x, axis, make_rows(count, source).integers());
}

OpDeclaration reshape_op() {
  return {"reshape(x; shape)", "The same values in another shape. One size may be -1.",
          [](const Call& c) -> Tensors {
            const Tensor& x = c.input("x");
            std::vector<Index> sizes = c.integers("shape");
            const auto open = std::ranges::find(sizes, -1);
            if (open != sizes.end()) {
              *open = 1;
              const Index known = Shape(sizes).size();
              require(known > 0, "-1 is ambiguous beside a size of 0");
              *open = x.size() / known;
            }
            charge_elements(Shape(sizes));
            return {reshape(x, Shape(sizes))};
          },
          [](Sketch& s) {
            std::vector<Index> sizes = shuffled(s, sketch_x(s).sizes());
            if (sizes.size() > 1 && s.draw.one_in(2)) {
              sizes.front() *= sizes.back();
              sizes.pop_back();
            }
            if (s.draw.one_in(4)) sizes.push_back(1);
            if (!sizes.empty() && s.inputs[0].size() > 0 && s.draw.one_in(3))
              sizes[s.draw.below(std::ssize(sizes))] = -1;
            s.set("shape", sizes);
          }};
}

OpDeclaration transpose() {
  return {"transpose(x; perm=null)", "Permutes the axes; `null` reverses them.",
          [](const Call& c) -> Tensors {
            const Tensor& x = c.input("x");
            std::vector<Index> order(x.rank());
            std::iota(order.rbegin(), order.rend(), 0);
            if (!c.attribute("perm").is_null()) {
              order = c.integers("perm", x.rank());
              (void)c.axes("perm", x.rank());  // Refuses a repeat.
              for (Index& axis : order) axis = normalise_axis(axis, x.rank(), "axis");
            }
            return {permute(x, order)};
          },
          [](Sketch& s) {
            const int rank = sketch_x(s).rank();
            if (s.draw.below(4) == 0) return;
            std::vector<Index> order(rank);
            const bool negatives = s.draw.one_in(4);
            for (int axis = 0; axis < rank; ++axis) order[axis] = negatives ? s.spell(axis, rank) : axis;
            s.set("perm", shuffled(s, order));
          }};
}

Tensor with_new_axis(const Tensor& x, int axis) {
  return reshape(x, x.shape().before(axis) + Shape{1} + x.shape().from(axis));
}

OpDeclaration squeeze() {
  return {"squeeze(x; axes=null)", "Removes axes of size 1; `null` removes them all.",
          [](const Call& c) -> Tensors {
            const Tensor& x = c.input("x");
            Axes axes = c.axes("axes", x.rank());
            for (int axis = 0; axis < x.rank(); ++axis) {
              if (!axes[axis] || x.shape()[axis] == 1) continue;
              require(c.attribute("axes").is_null(), "axis {} of {} does not have size 1", axis, x.shape());
              axes.reset(axis);
            }
            return {reshape(x, reduced_shape(x.shape(), axes, false))};
          },
          [](Sketch& s) {
            Shape shape = s.shape(0, 4);
            std::vector<Index> axes;
            for (int axis = 0; axis < shape.rank(); ++axis) {
              if (!s.draw.one_in(2)) continue;
              shape = shape.with(axis, 1);
              axes.push_back(s.spell(axis, shape.rank()));
            }
            s.input("x", shape);
            if (s.draw.below(3) > 0) s.set("axes", shuffled(s, axes));
          }};
}

OpDeclaration tile() {
  return {"tile(x; reps)", "Repeats `x`; `reps` has one entry an axis.",
          [](const Call& c) -> Tensors {
            Tensor y = c.input("x");
            const Shape reps(c.integers("reps", y.rank()));
            for (int axis = 0; axis < y.rank(); ++axis) {
              const Index size = y.shape()[axis];
              if (reps[axis] != 1)
                y = resample(y, axis, checked_multiply(size, reps[axis]), [&](Index i) { return i % size; });
            }
            return {y};
          },
          [](Sketch& s) {
            s.input("x", s.shape(0, s.draw.one_in(8) ? 5 : 3));
            std::vector<Index> reps(s.inputs[0].rank());
            for (Index& count : reps)
              count = std::min<Index>(s.small_size(), reps.size() > 3 ? 1 + s.draw.below(2) : 3);
            s.set("reps", reps);
          }};
}

OpDeclaration roll() {
  return {"roll(x; shift, axis)", "Rotates one axis by `shift` places.",
          [](const Call& c) -> Tensors {
            const Tensor& x = c.input("x");
            const int axis = c.axis("axis", x.rank());
            const Index size = x.shape()[axis];
            const Index shift = c.integer("shift");
            return {resample(x, axis, size, [&](Index i) { return (i - shift % size + size) % size; })};
          },
          [](Sketch& s) {
            s.axis(sketch_x(s, 1).rank());
            s.set("shift", s.draw.pick({1, -1, 2, 0, -3, 7, -9}));
          }};
}

OpDeclaration split() {
  return {"split(x; sizes, axis=0)", "Several outputs, whose `sizes` add up to the length of the axis.",
          [](const Call& c) {
            const Tensor& x = c.input("x");
            const int axis = c.axis("axis", x.rank());
            const std::vector<Index> sizes = c.integers("sizes");
            require(!sizes.empty() && std::ranges::min(sizes) >= 0 &&
                        std::accumulate(sizes.begin(), sizes.end(), Index{0}, checked_add) == x.shape()[axis],
                    "sizes {} do not add up to {}", bracketed(sizes), x.shape()[axis]);
            return split_axis(x, axis, sizes);
          },
          [](Sketch& s) {
            const Shape shape = s.shape(1, 3);
            const int axis = s.axis(shape.rank());
            std::vector<Index> sizes(s.draw.between(1, 3));
            for (Index& size : sizes) size = s.small_size();
            sizes[0] = shape[axis];
            s.input("x", shape.with(axis, std::accumulate(sizes.begin(), sizes.end(), Index{0})));
            s.set("sizes", sizes);
          }};
}

OpDeclaration slice() {
  return {
      "slice(x; begin, size)",
      "A window of `x`. A size of -1 means the rest; a window past the edge is `index_out_of_range`.",
      [](const Call& c) -> Tensors {
        const Tensor& x = c.input("x");
        const std::vector<Index> begin = c.integers("begin", x.rank());
        const std::vector<Index> size = c.integers("size", x.rank());
        View view = View::of(x.shape());
        for (int axis = 0; axis < x.rank(); ++axis) {
          const Index length = x.shape()[axis];
          require(size[axis] >= -1, "a size must be -1 or more, but is {}", size[axis]);
          const Index start = std::clamp<Index>(begin[axis], 0, length);
          if ((start != begin[axis] || size[axis] > length - start) && c.index_mode() != IndexMode::clamp) {
            reject(ErrorKind::index_out_of_range, "begin {} and size {} pass the edge of axis {}, of size {}",
                   begin[axis], size[axis], axis, length);
          }
          view = view.narrowed(axis, start,
                               size[axis] < 0 ? length - start : std::min(size[axis], length - start));
        }
        return {read_view(x, view)};
      },
      [](Sketch& s) {
        std::vector<Index> begin;
        std::vector<Index> size;
        for (const Index length : sketch_x(s, s.draw.one_in(8) ? 0 : 1)) {
          const Index kept = std::min(length, s.draw.one_in(2) ? s.small_size() : length);
          begin.push_back(s.draw.below(length - kept + 1));
          size.push_back(s.draw.one_in(4) ? -1 : kept);
        }
        s.set("begin", begin);
        s.set("size", size);
      }};
}

OpDeclaration strided_slice() {
  return {"strided_slice(x; begin, end, strides)",
          "Python's `x[b:e:s, ...]`, one entry an axis; `null` leaves a bound open.",
          [](const Call& c) -> Tensors {
            const Tensor& x = c.input("x");
            const std::vector<Index> strides = c.integers("strides", x.rank());
            const Attribute::List& begin = c.list("begin", x.rank());
            const Attribute::List& end = c.list("end", x.rank());
            View view = View::of(x.shape());
            for (int axis = 0; axis < x.rank(); ++axis) {
              const Index length = x.shape()[axis];
              require(strides[axis] != 0, "a stride cannot be 0");
              const Index step = std::clamp(strides[axis], -length - 1, length + 1);
              const Index low = step > 0 ? 0 : -1;
              const Index high = low + length;
              const auto bound = [&](const Attribute& given, Index open) {
                if (given.is_null()) return open;
                const Index value = integer_of(given, "a bound");
                return std::clamp(value < 0 ? value + length : value, low, high);
              };
              const Index start = bound(begin[axis], step > 0 ? low : high);
              const Index distance = (bound(end[axis], step > 0 ? high : low) - start) * (step > 0 ? 1 : -1);
              view = view.narrowed(axis, start, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0, step);
            }
            return {read_view(x, view)};
          },
          [](Sketch& s) {
            s.input("x", s.shape(1, 3));
            Attribute::List begin;
            Attribute::List end;
            std::vector<Index> strides;
            for (const Index length : s.inputs[0].shape()) {
              const auto step = s.draw.pick<Index>({1, 2, -1, 3, -2, 1});
              const Index first = s.draw.below(length);
              const Index stop =
                  step > 0 ? s.draw.between(first + 1, length + 1) : first - 1 - s.draw.below(first + 1);
              const auto spelled = [&](Index bound) -> Attribute {
                if (s.draw.one_in(4)) return {};
                if (s.draw.one_in(16)) return s.draw.between(-length - 2, length + 2);
                return bound < 0 || (bound < length && s.draw.one_in(4)) ? bound - length : bound;
              };
              begin.push_back(spelled(first));
              end.push_back(spelled(stop));
              strides.push_back(step);
            }
            s.set("begin", begin);
            s.set("end", end);
            s.set("strides", strides);
          }};
}

OpDeclaration pad() {
  return {
      "pad(x; paddings, mode=\"constant\", value=0)",
      "As NumPy, in the modes `constant`, `reflect` and `symmetric`. A mirror reaches no further than one "
      "reflection.",
      [](const Call& c) -> Tensors {
        Tensor y = c.input("x");
        const std::string& mode = c.choice("mode", {"constant", "reflect", "symmetric"});
        const double value = c.number("value");
        const Attribute::List& paddings = c.list("paddings", y.rank());
        const Index skip = mode == "reflect" ? 1 : 0;
        Tensor inside = Tensor::filled(y.shape(), 1);
        for (int axis = 0; axis < y.rank(); ++axis) {
          const auto* pair = paddings[axis].as<Attribute::List>();
          require(pair != nullptr && pair->size() == 2,
                  "paddings must hold a [before, after] pair for each axis");
          const Shape sides{integer_of(pair->front(), "a padding"), integer_of(pair->back(), "a padding")};
          const Index size = y.shape()[axis];
          require(mode == "constant" || std::max(sides[0], sides[1]) <= std::max<Index>(size - skip, 0),
                  "a {} padding of {} is too wide for an axis of size {}", mode, sides, size);
          const Tensor sources = make_rows(checked_add(size, checked_add(sides[0], sides[1])), [&](Index i) {
            const Index at = i - sides[0];
            if (at >= 0 && at < size) return at;
            if (mode == "constant") return no_row;
            return at < 0 ? skip - 1 - at : 2 * size - 1 - skip - at;
          });
          y = take_along(y, axis, sources.integers());
          if (value != 0) inside = take_along(inside, axis, sources.integers());
        }
        return {value == 0 ? y : select(mask_of(inside, [](double v) { return v != 0; }), y, value)};
      },
      [](Sketch& s) {
        const std::string mode = s.draw.pick({"constant", "reflect", "symmetric"});
        s.input("x", s.shape(s.draw.one_in(8) ? 0 : 1, 3));
        Attribute::List paddings;
        for (const Index size : s.inputs[0].shape()) {
          const Index most = mode == "constant" ? 2 : std::min<Index>(3, mode == "reflect" ? size - 1 : size);
          paddings.emplace_back(Shape{s.draw.below(most + 1), s.draw.below(most + 1)});
        }
        s.set("paddings", paddings);
        s.set("mode", mode);
        if (mode == "constant" && s.draw.one_in(2)) s.set("value", 1.5);
      }};
}

}  // namespace

Family shape_ops() {
  return {
      reshape_op(),
      transpose(),
      {"expand_dims(x; axis)", "Inserts an axis of size 1.",
       [](const Call& c) -> Tensors {
         return {with_new_axis(c.input("x"), c.axis("axis", c.input("x").rank() + 1))};
       },
       [](Sketch& s) { s.axis(sketch_x(s).rank() + 1); }},
      squeeze(),
      {"broadcast_to(x; shape)", "As NumPy.",
       [](const Call& c) -> Tensors { return {broadcast_to(c.input("x"), c.shape("shape"))}; },
       [](Sketch& s) {
         const Shape shape = s.shape(0, 4);
         s.input("x", s.broadcastable(s.broadcastable(shape)));
         s.set("shape", shape);
       }},
      tile(),
      {"reverse(x; axes)", "Reverses the given axes.",
       [](const Call& c) -> Tensors {
         const Tensor& x = c.input("x");
         const Axes axes = c.axes("axes", x.rank());
         View view = View::of(x.shape());
         for (int axis = 0; axis < x.rank(); ++axis) {
           if (axes[axis]) view = view.narrowed(axis, x.shape()[axis] - 1, x.shape()[axis], -1);
         }
         return {read_view(x, view)};
       },
       [](Sketch& s) { s.axes("axes", sketch_x(s).rank(), false); }},
      roll(),
      {"concat(x0, x1, ...; axis=0)", "Joins the inputs along an axis.",
       [](const Call& c) -> Tensors {
         return {concatenate(c.inputs(), c.axis("axis", c.input("x0").rank()))};
       },
       [](Sketch& s) {
         const Shape shape = s.shape(1, 3);
         const int axis = s.axis(shape.rank());
         for (int k = s.draw.pick({2, 3, 1}) - 1; k >= 0; --k)
           s.input(fmt::format("x{}", k), shape.with(axis, s.size()));
       }},
      {"stack(x0, x1, ...; axis=0)", "Joins inputs of one shape along a new axis.",
       [](const Call& c) -> Tensors {
         const Shape& shape = c.input("x0").shape();
         const int axis = c.axis("axis", shape.rank() + 1);
         Tensors parts;
         for (const Tensor& part : c.inputs()) {
           require(part.shape() == shape, "shapes {} and {} differ", shape, part.shape());
           parts.push_back(with_new_axis(part, axis));
         }
         return {concatenate(parts, axis)};
       },
       [](Sketch& s) {
         const Shape shape = s.shape(0, 3);
         s.axis(shape.rank() + 1);
         for (int k = s.draw.pick({2, 3, 1}) - 1; k >= 0; --k) s.input(fmt::format("x{}", k), shape);
       }},
      split(),
      {"unstack(x; axis=0)", "One output for each position of the axis.",
       [](const Call& c) {
         const Tensor& x = c.input("x");
         const int axis = c.axis("axis", x.rank());
         // An output takes far more memory than an element, even when it is empty.
         charge_elements({x.shape()[axis], sizeof(Tensor) / sizeof(double)});
         Tensors parts = split_axis(x, axis, std::vector<Index>(x.shape()[axis], 1));
         for (Tensor& part : parts) part = reshape(part, x.shape().before(axis) + x.shape().from(axis + 1));
         return parts;
       },
       [](Sketch& s) {
         const Shape shape = s.shape(1, 3);
         const int axis = s.axis(shape.rank());
         s.input("x", shape.with(axis, s.small_size(1)));
       }},
      slice(),
      strided_slice(),
      pad(),
  };
}

}  // namespace gradcheck
