#include "checkers/values/compare/rows.h"

namespace gradcheck {

Rows Rows::used_by(const Shape& shape, const Claim& a, const Claim& b) {
  if (shape.size() <= chunk_elements) return {};
  const Index width = shape.size() / shape[0];
  std::vector<bool> is_used(shape[0]);
  for (const Claim* claim : {&a, &b}) {
    for (Index k = 0; k < std::ssize(claim->stored()); ++k) {
      if (claim->stored()[k] != 0) is_used[claim->index_of_stored(k) / width] = true;
    }
  }
  std::vector<Index> kept;
  for (Index row = 0; row < shape[0]; ++row) {
    if (is_used[row]) kept.push_back(row);
  }
  if (2 * std::ssize(kept) > shape[0]) return {};
  const Shape part{std::ssize(kept), width};
  return {part, std::move(kept)};
}

Tensor Rows::of(const Claim& whole) const {
  if (!shape_) return whole.dense();
  Tensor part = Tensor::uninitialised(*shape_);
  for (Index i = 0; i < part.size(); ++i) part.writable_floats()[i] = whole.at(entry(i));
  return part;
}

}  // namespace gradcheck
