#include "checkers/values/wide_twin.h"

#include "ops/kernels/arithmetic.h"
#include "ops/rounding_noise.h"

namespace gradcheck {
namespace {

using model::disturbance;

void widen(Tensor& spread, std::span<const double> sample, std::span<const double> centre) {
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const double distance = std::abs(sample[i] - centre[i]);
    if (distance > spread.floats()[i] && std::isfinite(distance)) spread.writable_floats()[i] = distance;
  }
}

}  // namespace

std::optional<Finding> compare_shapes(const Subject& tested, const Tensors& expected) {
  if (tested.outputs.size() != expected.size()) {
    return wrong_output_shape(
        tested, std::max(static_cast<int>(expected.size()) - 1, 0),
        expected.empty() ? std::nullopt : std::optional(expected.back().shape()),
        fmt::format("there are {} outputs, but there should be {}", tested.outputs.size(), expected.size()));
  }
  for (int k = 0; k < std::ssize(expected); ++k) {
    const Tensor& got = tested.outputs[k];
    if (got.shape() == expected[k].shape() && got.is_float() == expected[k].is_float()) continue;
    return wrong_output_shape(
        tested, k, expected[k].shape(),
        fmt::format("the output is {}{}, but should have {} of shape {}", name_of(got.dtype()), got.shape(),
                    expected[k].is_float() ? "floats" : "integers", expected[k].shape()));
  }
  return std::nullopt;
}

double WideTwin::absolute_allowance(DType precision) const {
  double largest = 0;
  for (const Tensor& input : exact.x)
    largest = std::max(largest, input.is_float() ? magnitudes_of(input.floats()).largest : 0);
  return model::absolute_roundings(precision) * epsilon(precision) * std::min(1.0, largest) +
         model::flushed_normals * smallest_normal(precision);
}

Point WideTwin::disturbed_inputs(double size, std::uint64_t seed) const {
  Point point;
  for (int i = 0; i < std::ssize(exact.x); ++i) {
    if (exact.x[i] && exact.x[i].is_float())
      point.push_back({i, {}, disturbed(exact.x[i], size, random_bits(seed, i))});
  }
  return point;
}

Claims WideTwin::disturbed_gradient(const Subject& subject, Point point, const Tensor& weights, double size,
                                    std::uint64_t seed) const {
  const Tensor nearby = disturbed(weights, model::input_disturbance * size, random_bits(seed, seed_));
  const RoundingNoise noise(exact.info().is_reference ? size : 0, seed);
  return std::move(subject.gradients_near({std::move(point)}, nearby)[0]);
}

Tensor WideTwin::output_spread(DType precision) const {
  Tensor spread = Tensor::zeros(exact.y.shape());
  for (int sample = 0; sample < model::spread_samples; ++sample) {
    Point point =
        disturbed_inputs(model::input_disturbance * disturbance(precision), random_bits(seed_, sample));
    const RoundingNoise noise(exact.info().is_reference ? disturbance(precision) : 0,
                              random_bits(seed_, sample));
    widen(spread, exact.forward({std::move(point)})[0].floats(), exact.y.floats());
  }
  return spread;
}

Tensors WideTwin::gradient_spread(const Tensor& weights, DType precision) const {
  Tensors centres;
  Tensors spreads;
  for (const Claim& claim : exact.gradient(weights)) {
    centres.push_back(claim.dense());
    spreads.push_back(Tensor::zeros({claim.size()}));
  }
  for (int sample = 0; sample < model::spread_samples; ++sample) {
    const std::uint64_t seed = random_bits(seed_, sample);
    const Claims nearby =
        disturbed_gradient(exact, disturbed_inputs(model::input_disturbance * disturbance(precision), seed),
                           weights, disturbance(precision), seed);
    for (std::size_t place = 0; place < nearby.size(); ++place)
      widen(spreads[place], nearby[place].dense().floats(), centres[place].floats());
  }
  return spreads;
}

std::optional<Finding> WideTwin::compare_outputs(const Subject& tested, DType precision) const {
  if (std::optional<Finding> finding = compare_shapes(tested, exact.outputs)) return finding;
  const double relative = model::allowance(precision, model::float64_output_share) +
                          model::accuracy_margin * tested.rounding.accuracy;
  const double floor = relative * exact.y_sizes.mean + absolute_allowance(precision);
  const double top = largest_finite(precision) / model::output_headroom;
  Tensor spread;
  std::optional<Term> worst;
  Mismatch mismatch;
  Index flat = 0;
  for (int k = 0; k < std::ssize(exact.outputs); ++k) {
    const Tensor& expected = exact.outputs[k];
    for (Index i = 0; i < expected.size(); ++i, flat += expected.is_float() ? 1 : 0) {
      const double want = expected.at(i);
      const double got = tested.outputs[k].at(i);
      // Past the dtype's range, infinity and the largest finite value are both right.
      if (got == want || std::isnan(want) ||
          (std::abs(want) >= top && std::abs(got) >= top && got * want > 0))
        continue;
      double bound = expected.is_float() && std::isfinite(want) ? relative * std::abs(want) + floor : 0;
      if (std::abs(got - want) <= bound) continue;
      if (bound > 0 && !spread) spread = output_spread(precision);
      if (bound > 0) bound = margin_ * (bound + model::spread_margin * spread.floats()[flat]);
      if (std::abs(got - want) <= bound ||
          (worst && !(std::abs(got - want) > std::abs(mismatch.got - mismatch.expected))))
        continue;
      worst = Term{k, i};
      mismatch = {expected.shape().coordinates(i), got, want, bound};
    }
  }
  if (!worst) return std::nullopt;
  return wrong_output(tested, *worst, mismatch, source_);
}

}  // namespace gradcheck
