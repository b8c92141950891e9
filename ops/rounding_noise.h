#pragma once

#include <cstdint>

#include "ops/tensor.h"

namespace gradcheck {

/// While one lives, each arithmetic result on its thread is off by a random share of up to `size`.
/// The spread of several such runs measures how far a narrower dtype may rightly stray.
class RoundingNoise {
 public:
  RoundingNoise(double size, std::uint64_t seed);
  ~RoundingNoise();
  RoundingNoise(const RoundingNoise&) = delete;
  RoundingNoise& operator=(const RoundingNoise&) = delete;
};

Tensor with_rounding_noise(Tensor fresh);

}  // namespace gradcheck
