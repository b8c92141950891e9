#pragma once

#include "checkers/values/differences/direction.h"

namespace gradcheck {

/// An element's flat index is a number in mixed radix: a digit for each axis, and several for a long one.
/// Moving all elements with one value of one digit shows which outputs depend on any of them, so the
/// sum of the radices, and not their product, is the number of calls.
struct Digit {
  Index radix;
  Index stride;  ///< In the flat index, after padding each long axis up to its digits.
  Index first_test;
};

class Digits {
 public:
  explicit Digits(const Shape& shape);

  /// The real flat index of a padded one, or -1 in the padding.
  [[nodiscard]] Index real_index(Index padded) const {
    if (!is_padded_) return padded;
    Index index = 0;
    Index stride = 1;
    for (int axis = shape_.rank() - 1; axis >= 0; padded /= padded_[axis], stride *= shape_[axis--]) {
      if (padded % padded_[axis] >= shape_[axis]) return -1;
      index += padded % padded_[axis] * stride;
    }
    return index;
  }

  /// The elements that have one of these values of the digit.
  [[nodiscard]] Elements slab(const Digit& digit, const std::vector<Index>& values) const;

  std::vector<Digit> digits;
  Index tests = 0;

 private:
  Shape shape_;
  std::array<Index, max_rank> padded_{};
  bool is_padded_ = false;
  Index total_ = 1;
};

constexpr Index tests_per_word = 32;
using Marks = std::vector<std::vector<std::uint64_t>>;  ///< [test / tests_per_word][output]

Index queries_in_a_batch(const Subject& subject);

/// For each value of each digit, the outputs that may move with its slab.
Marks marks_of_slabs(const Subject& subject, int place, const Digits& digits, std::uint64_t seed);

}  // namespace gradcheck
