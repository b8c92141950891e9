#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

// Counter-based random numbers: the same on every compiler, and element i needs no element before it.
namespace gradcheck {

/// The SplitMix64 output for a seed and a position.
constexpr std::uint64_t random_bits(std::uint64_t seed, std::uint64_t position) {
  std::uint64_t z = seed + (position + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

/// Shards, seeds and derived case names depend on this, so it must never change.
constexpr std::uint64_t stable_hash(std::string_view text, std::uint64_t seed = 0) {
  std::uint64_t hash = random_bits(seed, 0);
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return random_bits(hash, text.size());
}

/// In [0, 1).
constexpr double unit_interval(std::uint64_t bits) {
  return std::bit_cast<double>((bits >> 12) | 0x3ff0000000000000) - 1;
}

/// A random sign times a size in [1, 2) that has `fraction_bits` random bits.
constexpr double signed_unit(std::uint64_t bits, int fraction_bits) {
  const std::uint64_t fraction = ((std::uint64_t{1} << fraction_bits) - 1) << (52 - fraction_bits);
  return std::bit_cast<double>((bits & (fraction | 0x8000000000000000)) | 0x3ff0000000000000);
}

class Random {
 public:
  explicit Random(std::uint64_t seed) : seed_(seed) {}
  std::uint64_t bits() { return random_bits(seed_, position_++); }
  std::uint64_t below(std::uint64_t bound) { return bits() % bound; }

 private:
  std::uint64_t seed_;
  std::uint64_t position_ = 0;
};

}  // namespace gradcheck
