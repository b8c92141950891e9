#pragma once

#include <bit>
#include <cmath>

#include "checkers/error_model.h"
#include "checkers/function/subject.h"
#include "ops/random.h"

namespace gradcheck {

/// Some elements of one tensor: a stretch of it, or of a shared list of its indices.
class Elements {
 public:
  explicit Elements(Index count) : last_(count) {}
  explicit Elements(std::vector<Index> indices)
      : last_(std::ssize(indices)), list_(std::make_shared<const std::vector<Index>>(std::move(indices))) {}

  [[nodiscard]] Index size() const { return last_ - first_; }
  Index operator[](Index k) const { return list_ ? (*list_)[first_ + k] : first_ + k; }
  bool operator==(const Elements& other) const;
  [[nodiscard]] bool is_stretch() const { return !list_; }
  [[nodiscard]] std::array<Elements, 2> halves() const;

  template <class Predicate>
  [[nodiscard]] Elements where(const Predicate& keep) const {
    std::vector<Index> kept;
    for (Index k = 0; k < size(); ++k) {
      if (keep((*this)[k])) kept.push_back((*this)[k]);
    }
    return std::ssize(kept) == size() ? *this : Elements(std::move(kept));
  }

 private:
  Index first_ = 0;
  Index last_;
  std::shared_ptr<const std::vector<Index>> list_;
};

inline double power_of_two_below(double size) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(size) & 0x7ff0000000000000);
}

/// The unit in which an element is moved: max(|x|, 1), rounded down to a power of two.
inline double scale_of(double x) { return power_of_two_below(std::abs(x) > 1 ? std::abs(x) : 1); }

/// The part of a direction that lies in one input.
struct Move {
  int place;  ///< In the subject's `wrt`.
  Elements elements;
  std::uint64_t seed = 0;
  /// Few enough that x + h * v is exact at every step h.
  int bits = 0;
  /// If empty, each element gets its scale times a random sign and a random size in [1, 2).
  std::vector<double> steps = {};

  bool operator==(const Move&) const = default;
  [[nodiscard]] double step(Index k, const double* x) const {
    return steps.empty() ? signed_unit(random_bits(seed, elements[k]), bits) * scale_of(x[elements[k]])
                         : steps[k];
  }
};

using Direction = std::vector<Move>;

/// x + h * direction.
Point point_along(const Subject& subject, const Direction& direction, double h);

/// The values, each off by a random share of up to `size`.
Tensor disturbed(const Tensor& values, double size, std::uint64_t seed);

/// The values, each moved this share of the way to the one a random distance further on, and then times
/// `factor`.
Tensor blended(const Tensor& values, double share, double factor, std::uint64_t seed);

/// A sum, and the sum of the squares of its terms in a unit that the caller chose.
struct Projection {
  double sum = 0;
  double squares = 0;

  Projection& operator+=(const Projection& other) {
    sum += other.sum;
    squares += other.squares;
    return *this;
  }
};

/// The claimed slope along a direction; `squares` is in units of `unit`.
Projection project(const Subject& subject, const Claims& claims, const Direction& direction, double unit);

}  // namespace gradcheck
