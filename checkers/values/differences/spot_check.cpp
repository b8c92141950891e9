#include "checkers/values/differences/spot_check.h"

#include <cmath>

#include "checkers/values/compare/noise.h"
#include "checkers/values/compare/numbers.h"
#include "ops/kernels/arithmetic.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

/// The mismatch along one random direction, as a share of what the claim typically gives along such a one.
double mismatch_along(const Subject& subject, int place, const Tensor& weights, const Tensor& claim,
                      double length, std::uint64_t seed) {
  const Tensor& x = subject.input(place);
  const double typical = root_mean_square(x.floats());
  Tensor step = Tensor::zeros(x.shape());
  const std::span<double> steps = step.writable_floats();
  for (Index i = 0; i < x.size(); ++i)
    steps[i] = length * (typical > 0 ? typical : 1) *
               signed_unit(random_bits(seed, i), model::weight_bits(DType::float32));
  const Tensor ahead = zip(x, step, std::plus()).converted_to(x.dtype());
  const Tensor behind = zip(x, step, std::minus()).converted_to(x.dtype());
  const Tensors outputs =
      subject.forward({{{subject.wrt[place], {}, ahead}}, {{subject.wrt[place], {}, behind}}});
  double gap = 0;
  double squares = 0;
  for (Index j = 0; j < weights.size(); ++j) {
    if (weights.floats()[j] != 0)
      gap += weights.floats()[j] * (outputs[0].floats()[j] - outputs[1].floats()[j]);
  }
  for (Index i = 0; i < x.size(); ++i) {
    if (!std::isfinite(x.floats()[i])) continue;
    const double term = claim.floats()[i] * (ahead.floats()[i] - behind.floats()[i]);
    gap -= term;
    squares += term * term;
  }
  return gap == 0 ? 0 : std::abs(gap) / std::sqrt(squares);
}

}  // namespace

bool passes_spot_check(const Subject& subject, const Trial& trial, std::uint64_t seed) {
  Random random(seed);
  for (int place = 0; place < subject.places(); ++place) {
    const Tensor claim = trial.claims[place].dense();
    const auto confirms = [&](double length) {
      for (int k = 0; k < model::spot_checks; ++k) {
        if (!(mismatch_along(subject, place, trial.weights, claim, length, random.bits()) <=
              model::spot_check_share))
          return false;
      }
      return true;
    };
    if (std::ranges::none_of(model::spot_check_steps, confirms)) return false;
  }
  return true;
}

}  // namespace gradcheck
