#include "ops/rounding_noise.h"

#include "ops/random.h"

namespace gradcheck {
namespace {

thread_local double noise_size = 0;
thread_local Random noise_source(0);

}  // namespace

RoundingNoise::RoundingNoise(double size, std::uint64_t seed) {
  noise_size = size;
  noise_source = Random(seed);
}

RoundingNoise::~RoundingNoise() { noise_size = 0; }

Tensor with_rounding_noise(Tensor fresh) {
  if (noise_size > 0) {
    for (double& v : fresh.writable_floats())
      v *= 1 + noise_size * (2 * unit_interval(noise_source.bits()) - 1);
  }
  return fresh;
}

}  // namespace gradcheck
