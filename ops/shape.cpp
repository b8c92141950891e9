#include "ops/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ops/error.h"

namespace gradcheck {

Index checked_add(Index a, Index b) {
  Index sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "the size {} + {} overflows", a, b);
  return sum;
}

Index checked_multiply(Index a, Index b) {
  Index product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    reject(ErrorKind::limit_exceeded, "the size {} x {} is over the limit of a 64-bit count", a, b);
  }
  return product;
}

Shape::Shape(std::span<const Index> sizes) {
  for (const Index size : sizes) push_back(size);
}

Shape::Shape(const Shape& other) : rank_(other.rank_) {
  for (int axis = 0; axis < rank_; ++axis) sizes_[axis] = other.sizes_[axis];
}

Shape& Shape::operator=(const Shape& other) {
  if (this == &other) return *this;
  rank_ = other.rank_;
  for (int axis = 0; axis < rank_; ++axis) sizes_[axis] = other.sizes_[axis];
  return *this;
}

Shape Shape::operator+(const Shape& tail) const {
  Shape joined = *this;
  for (const Index size : tail) joined.push_back(size);
  return joined;
}

bool Shape::operator==(const Shape& other) const {
  return std::equal(begin(), end(), other.begin(), other.end());
}

void Shape::push_back(Index size) {
  require(size >= 0, "a size cannot be negative, but is {}", size);
  if (rank_ == max_rank) reject(ErrorKind::limit_exceeded, "rank is over the limit of {}", max_rank);
  sizes_[rank_++] = size;
}

Index Shape::size(int first, int last) const {
  Index product = 1;
  for (int axis = first; axis < last; ++axis) product = checked_multiply(product, (*this)[axis]);
  return product;
}

Shape Shape::between(int first, int last) const {
  require(0 <= first && first <= last && last <= rank_, "shape {} has too few axes", *this);
  Shape part;
  part.rank_ = last - first;
  for (int axis = first; axis < last; ++axis) part.sizes_[axis - first] = sizes_[axis];
  return part;
}

Shape Shape::with(int axis, Index size) const {
  require(size >= 0, "a size cannot be negative, but is {}", size);
  Shape changed = *this;
  changed.sizes_[axis] = size;
  return changed;
}

std::vector<Index> Shape::coordinates(Index flat) const {
  std::vector<Index> result(rank_);
  for (int axis = rank_ - 1; axis >= 0 && sizes_[axis] > 0; --axis) {
    result[axis] = flat % sizes_[axis];
    flat /= sizes_[axis];
  }
  return result;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result;
  for (int back = std::max(a.rank(), b.rank()); back > 0; --back) {
    const Index left = back <= a.rank() ? a[a.rank() - back] : 1;
    const Index right = back <= b.rank() ? b[b.rank() - back] : 1;
    require(left == right || left == 1 || right == 1, "shapes {} and {} do not broadcast", a, b);
    result.push_back(left == 1 ? right : left);
  }
  return result;
}

std::string bracketed(std::span<const Index> values) { return fmt::format("[{}]", fmt::join(values, ", ")); }

}  // namespace gradcheck
