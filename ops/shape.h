#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace gradcheck {

using Index = std::int64_t;
constexpr int max_rank = 16;

/// Arithmetic on sizes, which throws OpError where it would overflow.
Index checked_add(Index a, Index b);
Index checked_multiply(Index a, Index b);

class Shape {
 public:
  Shape() {}  // Not defaulted, since `Shape()` would then zero every size.
  Shape(std::initializer_list<Index> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const Index> sizes);
  Shape(const Shape& other);
  Shape& operator=(const Shape& other);

  [[nodiscard]] int rank() const { return rank_; }
  /// 0 past the last axis.
  Index operator[](int axis) const { return axis < rank_ ? sizes_[axis] : 0; }
  [[nodiscard]] Index last() const { return sizes_[rank_ - 1]; }
  [[nodiscard]] const Index* begin() const { return sizes_; }
  [[nodiscard]] const Index* end() const { return sizes_ + rank_; }
  [[nodiscard]] std::vector<Index> sizes() const { return {begin(), end()}; }

  /// The number of elements.
  [[nodiscard]] Index size() const { return size(0, rank_); }
  /// The product of the axes in [first, last).
  [[nodiscard]] Index size(int first, int last) const;
  [[nodiscard]] Shape before(int axis) const { return between(0, axis); }
  [[nodiscard]] Shape from(int axis) const { return between(axis, rank_); }
  [[nodiscard]] Shape between(int first, int last) const;
  [[nodiscard]] Shape with(int axis, Index size) const;
  [[nodiscard]] std::vector<Index> coordinates(Index flat) const;
  void push_back(Index size);

  Shape operator+(const Shape& tail) const;
  bool operator==(const Shape& other) const;

 private:
  // Only the first `rank_` are set or copied: on small cases, moving all of them rivals the kernels' time.
  Index sizes_[max_rank];
  int rank_ = 0;
};

Shape broadcast_shapes(const Shape& a, const Shape& b);
/// `[2, 3]`
std::string bracketed(std::span<const Index> values);

}  // namespace gradcheck

template <>
struct fmt::formatter<gradcheck::Shape> : fmt::formatter<fmt::string_view> {
  template <class Context>
  auto format(const gradcheck::Shape& shape, Context& context) const {
    const std::string text = gradcheck::bracketed({shape.begin(), shape.end()});
    return fmt::formatter<fmt::string_view>::format(text, context);
  }
};
