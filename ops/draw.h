#pragma once

#include <optional>
#include <span>

#include "ops/random.h"
#include "ops/shape.h"

namespace gradcheck {

/// A stream of choices, from a seed or from a fuzzer's bytes. Zero is the simplest choice, and spent
/// bytes read as zeros. Never put two draws in one expression: compilers order them differently.
class Draw {
 public:
  explicit Draw(std::uint64_t seed) : random_(Random(seed)) {}
  explicit Draw(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  /// In [0, bound), or 0 if that is empty.
  Index below(Index bound);
  Index between(Index low, Index high) { return low + below(high - low + 1); }
  int small(int low, int high) { return static_cast<int>(between(low, high)); }
  bool one_in(Index n) { return below(n) == n - 1; }
  /// A seed for values that are not worth a choice each.
  std::uint64_t seed() { return random_ ? random_->bits() : below(256); }

  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[below(std::ssize(options))];
  }

 private:
  std::optional<Random> random_;
  std::span<const std::uint8_t> bytes_;
};

inline Index Draw::below(Index bound) {
  if (bound <= 1) return 0;
  std::uint64_t bits = random_ ? random_->bits() : 0;
  for (Index left = bound - 1; left > 0 && !bytes_.empty(); left >>= 8) {
    bits = bits << 8 | bytes_.front();
    bytes_ = bytes_.subspan(1);
  }
  return static_cast<Index>(bits % bound);
}

}  // namespace gradcheck
