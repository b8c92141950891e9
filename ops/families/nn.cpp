#include <cmath>
#include <limits>

#include "ops/families/families.h"
#include "ops/kernels/linalg.h"
#include "ops/kernels/softmax.h"

namespace gradcheck {
namespace {

OpDeclaration along_axis(std::string_view declaration, std::string_view meaning,
                         Tensor (*f)(const Tensor&, int)) {
  return {declaration, meaning,
          [f](const Call& c) -> Tensors { return {f(c.input("x"), c.axis("axis", c.input("x").rank()))}; },
          [](Sketch& s) {
            s.input("x", s.shape(1, 3));
            if (s.draw.one_in(2)) s.axis(s.inputs[0].rank());
          },
          stable_at_extremes};
}

OpDeclaration cross_entropy() {
  return {"sparse_softmax_cross_entropy(logits, labels:i)", "One loss a row; the classes are the last axis.",
          [](const Call& c) -> Tensors {
            const Tensor& logits = c.input("logits", 1);
            const Tensor& labels = c.input("labels");
            const int last = logits.rank() - 1;
            const Index classes = logits.shape().last();
            require(labels.shape() == logits.shape().before(last), "labels {} do not fit logits {}",
                    labels.shape(), logits.shape());
            const Tensor rows = make_rows(
                labels.size(), [&](Index i) { return row_in(i, classes, c.index(labels, i, classes)); });
            return {-gather_rows(log_softmax(logits, last), rows, 1, labels.shape())};
          },
          [](Sketch& s) {
            const Index classes = s.size(1);
            const Shape rows = s.draw.one_in(3) ? s.shape(0, 2) : s.shape(1, 1);
            s.input("logits", rows + Shape{classes});
            s.input("labels", rows);
          },
          [](const Call& c) -> ValueRules {
            return {floats_in("logits", {.extremes = true}),
                    indices_below("labels", {c.input("logits", 1).shape().last()})};
          }};
}

OpDeclaration layer_norm() {
  return {
      "layer_norm(x, scale, offset; epsilon=1e-5)", "Normalises the last axis, then scales and offsets it.",
      [](const Call& c) -> Tensors {
        const Tensor& x = c.input("x", 1);
        const Tensor& scale = c.input("scale");
        const Tensor& offset = c.input("offset");
        const Shape row{x.shape().last()};
        require(scale.shape() == row && offset.shape() == row, "scale {} and offset {} must have shape {}",
                scale.shape(), offset.shape(), row);
        const double epsilon = c.number("epsilon");
        require(epsilon >= 0, "epsilon cannot be negative, but is {}", epsilon);
        const auto mean = [&](const Tensor& of) {
          const Shape column = x.shape().with(x.rank() - 1, 1);
          return sum_to(of, column) / Tensor::filled(column, static_cast<double>(std::max<Index>(row[0], 1)));
        };
        const Tensor centred = x - mean(x);
        return {centred * rsqrt(mean(centred * centred) + epsilon) * scale + offset};
      },
      [](Sketch& s) {
        const Shape shape = s.shape(1, 3);
        s.input("x", shape);
        s.input("scale", {shape.last()});
        s.input("offset", {shape.last()});
        s.set("epsilon", s.draw.pick({1e-5, 0.125, 1e-3}));
      }};
}

Shape positive_pair(const Call& c, std::string_view name) {
  const std::vector<Index> pair = c.integers(name, 2);
  require(pair[0] > 0 && pair[1] > 0, "{} must be positive, but is {}", name, bracketed(pair));
  return Shape(pair);
}

/// The sliding windows over an NHWC image.
struct Windows {
  Windows(const Call& c, const Shape& window, const Shape& dilations)
      : x(c.input("x", 4, 4)), taps(window.size()) {
    require(taps > 0, "the window {} is empty", window);
    const Shape strides = positive_pair(c, "strides");
    const bool same = c.choice("padding", {"valid", "same"}) == "same";
    const Shape& image = x.shape();
    std::array<Index, 2> before{};
    grid.push_back(image[0]);
    for (int d = 0; d < 2; ++d) {
      const Index size = image[d + 1];
      const Index reach = checked_add(checked_multiply(window[d] - 1, dilations[d]), 1);
      const Index count = checked_add(size - (same ? 1 : reach), strides[d]) / strides[d];
      require(count >= 0, "the window {} is larger than the image {}", window, image);
      if (same) before[d] = std::max<Index>(checked_add((count - 1) * strides[d] - size, reach), 0) / 2;
      grid.push_back(count);
    }
    pixels = Tensor::uninitialised(grid + window, DType::int64);
    Index* out = pixels.writable_integers().data();
    for (Index batch = 0; batch < grid[0]; ++batch) {
      for (Index y = 0; y < grid[1]; ++y) {
        for (Index x_at = 0; x_at < grid[2]; ++x_at) {
          out = list_pixels(batch, y * strides[0] - before[0], x_at * strides[1] - before[1], window,
                            dilations, out);
        }
      }
    }
  }

  Index* list_pixels(Index batch, Index top, Index left, const Shape& window, const Shape& dilations,
                     Index* out) const {
    const Index height = x.shape()[1];
    const Index width = x.shape()[2];
    for (Index i = 0; i < window[0]; ++i) {
      const Index row = top + i * dilations[0];
      const Index start = row >= 0 && row < height ? batch * height + row : no_row;
      for (Index j = 0; j < window[1]; ++j) {
        const Index column = left + j * dilations[1];
        *out++ = row_in(start, width, column < width ? column : no_row);
      }
    }
    return out;
  }

  [[nodiscard]] Index channels() const { return x.shape().last(); }
  /// Each window's pixels, with zeros for padding.
  [[nodiscard]] Tensor patches(const Shape& shape) const { return gather_rows(x, pixels, channels(), shape); }

  const Tensor& x;
  Index taps;
  Shape grid;  ///< Batch, output height, output width.
  Tensor pixels;
};

Windows filter_windows(const Call& c) {
  const Shape& filter = c.input("filter", 4, 4).shape();
  const Shape& image = c.input("x", 4, 4).shape();
  require(filter[2] == image[3], "x {} has {} channels, but the filter {} reads {}", image, image[3], filter,
          filter[2]);
  return {c, filter.before(2), positive_pair(c, "dilations")};
}

Shape small_pair(Sketch& s) { return {s.draw.between(1, 3), s.draw.between(1, 3)}; }

/// Draws the padding, and an image that windows of this reach fit in. Returns its channels.
Index sketch_image(Sketch& s, const Shape& reach) {
  const bool same = s.draw.one_in(2);
  s.set("padding", same ? "same" : "valid");
  Shape image{std::min<Index>(s.small_size(), 2)};
  const Index channels = s.size_up_to(17);
  for (const Index extent : reach) image.push_back((same ? 0 : extent - 1) + s.size_up_to(17, 1));
  s.input("x", image + Shape{channels});
  return channels;
}

void sketch_convolution(Sketch& s) {
  const Shape window = small_pair(s);
  const Index kind = s.draw.below(8);  // Few frameworks take strides and dilations together.
  const Shape dilations = kind >= 5 ? small_pair(s) : Shape{1, 1};
  const Shape strides = (kind >= 2 && kind < 5) || kind == 7 ? small_pair(s) : Shape{1, 1};
  s.set("dilations", dilations);
  s.set("strides", s.draw.one_in(2) ? Shape{strides[0], strides[0]} : strides);
  const Index channels =
      sketch_image(s, {(window[0] - 1) * dilations[0] + 1, (window[1] - 1) * dilations[1] + 1});
  s.input("filter", window + Shape{channels, s.size_up_to(17)});
}

Tensors conv2d(const Call& c) {
  const Windows windows = filter_windows(c);
  const Tensor& filter = c.input("filter");
  const Index depth = windows.taps * windows.channels();
  const Index outputs = filter.shape().last();
  const Tensor product =
      matmul(windows.patches({windows.grid.size(), depth}), reshape(filter, {depth, outputs}));
  return {reshape(product, windows.grid + Shape{outputs})};
}

Tensors depthwise_conv2d(const Call& c) {
  const Windows windows = filter_windows(c);
  const Tensor& filter = c.input("filter");
  const Index count = windows.grid.size();
  const Index channels = windows.channels();
  const Index copies = filter.shape().last();
  const Tensor terms =
      windows.patches({count, windows.taps, channels, 1}) * reshape(filter, {windows.taps, channels, copies});
  return {reshape(sum_to(terms, {count, 1, channels, copies}), windows.grid + Shape{channels * copies})};
}

OpDeclaration pool(std::string_view declaration, std::string_view meaning, bool average) {
  return {declaration, meaning,
          [average](const Call& c) -> Tensors {
            const Windows windows(c, positive_pair(c, "window"), {1, 1});
            const Index width = windows.channels();
            const Tensor patches = windows.patches({windows.pixels.size(), width});
            const Tensor owners = make_rows(windows.pixels.size(), [&](Index i) {
              return windows.pixels.integers()[i] < 0 ? no_row : i / windows.taps;
            });
            const Shape result = windows.grid + Shape{width};
            return {average ? segment_mean_rows(patches, owners, width, result)
                            : segment_extreme_rows(patches, owners, width, result, Extreme::max, 0)};
          },
          [](Sketch& s) {
            const Shape window = small_pair(s);
            s.set("window", window);
            s.set("strides", small_pair(s));
            sketch_image(s, window);
          }};
}

Tensor resize_axis(const Tensor& x, int axis, Index count, bool align_corners, bool half_pixel) {
  const Index size = x.shape()[axis];
  require(size > 0, "cannot resize the empty image {}", x.shape());
  const Index ends = align_corners && count > 1 ? 1 : 0;
  const double scale = static_cast<double>(size - ends) / static_cast<double>(count - ends);
  const double centre = half_pixel ? 0.5 : 0;
  const auto position = [&](Index i) { return (static_cast<double>(i) + centre) * scale - centre; };
  const auto neighbours = [&](Index side) {
    const Tensor sources = make_rows(count, [&](Index i) {
      return std::clamp<Index>(static_cast<Index>(std::floor(position(i))) + side, 0, size - 1);
    });
    return take_along(x, axis, sources.integers());
  };
  Tensor shares = Tensor::uninitialised(Shape{1, 1, 1, 1}.with(axis, count));
  for (Index i = 0; i < count; ++i) shares.writable_floats()[i] = position(i) - std::floor(position(i));
  const Tensor lower = neighbours(0);
  return lower + (neighbours(1) - lower) * shares;
}

OpDeclaration resize_bilinear() {
  return {"resize_bilinear(x; size, align_corners=false, half_pixel_centers=false)",
          "Resizes an NHWC image as TensorFlow's kernel does, in the precision of `x`.",
          [](const Call& c) -> Tensors {
            const Shape size = positive_pair(c, "size");
            const bool corners = c.flag("align_corners");
            const bool half_pixel = c.flag("half_pixel_centers");
            require(!corners || !half_pixel, "align_corners and half_pixel_centers exclude each other");
            return {resize_axis(resize_axis(c.input("x", 4, 4), 1, size[0], corners, half_pixel), 2, size[1],
                                corners, half_pixel)};
          },
          [](Sketch& s) {
            const Index batch = std::min<Index>(s.small_size(), 2);
            s.input("x", Shape{batch, s.small_size(1), s.size_up_to(17, 1), s.small_size(1)});
            s.set("size", Shape{s.draw.between(1, 7), s.draw.between(1, 7)});
            const Index convention = s.draw.below(3);
            if (convention > 0) s.set(convention == 1 ? "align_corners" : "half_pixel_centers", true);
          }};
}

}  // namespace

Family nn_ops() {
  return {
      along_axis("softmax(x; axis=-1)", "`exp(x)`, scaled to sum to 1 along the axis.", softmax),
      along_axis("log_softmax(x; axis=-1)", "Its logarithm, without overflow.", log_softmax),
      cross_entropy(),
      layer_norm(),
      {"conv2d(x, filter; strides=[1,1], padding=\"valid\", dilations=[1,1])",
       "NHWC images and HWIO filters. `same` pads as TensorFlow does.", conv2d, sketch_convolution},
      {"depthwise_conv2d(x, filter; strides=[1,1], padding=\"valid\", dilations=[1,1])",
       "The same for each channel alone, with HWCM filters.", depthwise_conv2d, sketch_convolution},
      pool("max_pool(x; window, strides, padding=\"valid\")", "The maximum of each window of an NHWC image.",
           false),
      pool("avg_pool(x; window, strides, padding=\"valid\")", "The mean of each window, leaving padding out.",
           true),
      resize_bilinear(),
  };
}

}  // namespace gradcheck
