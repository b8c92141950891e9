#pragma once

#include "checkers/function/claim.h"

namespace gradcheck {

/// The part of a result that is still to be compared: all of it, none, or the rows of a table that are used.
class Rows {
 public:
  Rows() = default;
  static Rows none() { return Rows({0}, {}); }
  /// Of a large result, those that are not zero on both sides, if they are the fewer.
  static Rows used_by(const Shape& shape, const Claim& a, const Claim& b);

  [[nodiscard]] bool are_all() const { return !shape_; }
  [[nodiscard]] bool are_none() const { return shape_ && kept_.empty(); }
  [[nodiscard]] Tensor of(const Claim& whole) const;
  /// Where an entry of the part lies in the whole.
  [[nodiscard]] Index entry(Index i) const { return shape_ ? kept_[i / width_] * width_ + i % width_ : i; }

 private:
  Rows(const Shape& shape, std::vector<Index> kept)
      : shape_(shape), kept_(std::move(kept)), width_(shape.size(1, shape.rank())) {}

  std::optional<Shape> shape_;
  std::vector<Index> kept_;
  Index width_ = 1;
};

}  // namespace gradcheck
