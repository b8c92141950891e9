#pragma once

#include <memory>
#include <optional>

#include "ops/parallel.h"
#include "ops/tape.h"

namespace gradcheck {

/// A gradient as the checker reads it. That of a lookup in a large table stays row-sparse, with
/// repeated rows added up; an absent one reads as zeros.
class Claim {
 public:
  Claim(const Gradient& gradient, const Shape& shape);

  [[nodiscard]] bool is_absent() const { return absent_; }

  [[nodiscard]] Index size() const { return shape_.size(); }
  [[nodiscard]] Tensor dense() const;
  /// The entries that are stored; all others are zero.
  [[nodiscard]] std::span<const double> stored() const { return values_.floats(); }
  [[nodiscard]] Index index_of_stored(Index k) const {
    return rows_ ? rows_->numbers[k / width_] * width_ + k % width_ : k;
  }
  [[nodiscard]] bool stores_same_entries(const Claim& other) const;
  [[nodiscard]] bool is_zero() const;
  [[nodiscard]] bool is_finite() const;
  Claim operator+(const Claim& other) const;

  [[nodiscard]] double at(Index i) const {
    if (!rows_) return values_.floats()[i];
    const Index slot = rows_->slots[i / width_];
    return slot < 0 ? 0 : values_.floats()[slot * width_ + i % width_];
  }

  /// Adds up `body(first index, values)` over the stored stretches, in parallel.
  template <class Body>
  auto sum(const Body& body) const {
    return parallel_sum(values_.size(), [&](Index first, Index last) {
      decltype(body(0, stored())) total{};
      while (first < last) {
        const Index count = rows_ ? std::min(last - first, width_ - first % width_) : last - first;
        total += body(index_of_stored(first), stored().subspan(first, count));
        first += count;
      }
      return total;
    });
  }

 private:
  struct Rows {
    std::vector<Index> numbers;       ///< Ascending.
    std::vector<std::int32_t> slots;  ///< For each row, its place in `numbers`, or -1.
  };

  Tensor values_;
  std::shared_ptr<const Rows> rows_;
  Index width_ = 1;
  Shape shape_;
  bool absent_;
};

/// One for each differentiated input.
using Claims = std::vector<Claim>;

struct Magnitudes {
  double largest = 0;
  double mean = 0;  ///< Of the entries that are finite and not zero.
  bool all_finite = true;
};

/// Of the finite entries.
Magnitudes magnitudes_of(std::span<const double> values);

/// The entry at which `a` and `scale * b` differ most, if any differs by more than
/// `relative * (|b| + mean |b|) + absolute`, in the units of b.
std::optional<Index> find_difference(const Claim& a, const Claim& b, double scale, double relative,
                                     double absolute);

}  // namespace gradcheck
