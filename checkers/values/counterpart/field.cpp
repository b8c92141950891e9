#include "checkers/values/counterpart/field.h"

#include "checkers/values/counterpart/numbers.h"

namespace gradcheck {
namespace {

std::vector<double> variances_of(const Tensors& samples, Index size) {
  std::vector<double> variances(size);
  for (const Tensor& sample : samples) {
    const std::span<const double> moves = sample.floats();
    for (Index i = 0; i < size; ++i)
      variances[i] += moves[i] * moves[i] / static_cast<double>(samples.size());
  }
  return variances;
}

}  // namespace

Field::Field(const Subject& tested, Tensor claimed, Tensor expected, Noise measured, const Setting& setting)
    : got(std::move(claimed)),
      truth(std::move(expected)),
      noise(std::move(measured)),
      steps(tested, got.size()),
      deviation(got.size()),
      own(got.size()),
      lone_deviations_(noise.inner.empty() ? model::entry_deviations : model::lasting_deviations),
      top_(largest_finite(tested.precision()) / model::gradient_headroom) {
  const double step = steps.scatter;
  const std::vector<double> of_inputs = variances_of(noise.of_inputs, size());
  const std::vector<double> inner = variances_of(noise.inner, size());
  std::vector<double> judged;
  double input_variance = 0;
  double inner_variance = 0;
  for (Index i = 0; i < size(); ++i) {
    if (!is_judged(i)) continue;
    judged.push_back(truth.floats()[i]);
    input_variance += of_inputs[i];
    inner_variance += inner[i];
  }
  const Magnitudes sizes = magnitudes_of(judged);
  typical = root_mean_square(judged);
  lone_floor_ =
      step * std::min(model::lone_steps_of_largest * sizes.largest, model::lone_steps_of_typical * typical);
  pooled_floor_ = std::pow(model::pooled_steps * step * sizes.mean, 2);

  // The reference rounds its running sums at every term, which no right kernel does in a half type. So its
  // rounding says where errors fall, but counts for no more in all than a few roundings are known to give.
  if (inner_variance > 0) {
    const auto count = static_cast<double>(judged.size());
    const double known =
        std::max({std::sqrt(input_variance / count), setting.plain_error, step * setting.natural});
    inner_share_ = std::min(1.0, std::max(known / std::sqrt(inner_variance / count),
                                          model::least_inner_steps * epsilon(DType::float32) / 2 / step));
  }

  const double scale = std::max(typical, setting.natural);
  const double vanishing = model::vanishing_share(setting.inner) * scale;
  const double floor =
      step * typical *
      (noise.inner.empty() ? model::claim_typical_steps : model::typical_steps(tested.precision()));
  for (Index i = 0; i < size(); ++i) {
    const double value = std::abs(std::isnan(truth.floats()[i]) ? got.floats()[i] : truth.floats()[i]);
    const double sampled = std::sqrt(of_inputs[i] + inner_share_ * inner_share_ * inner[i]);
    own[i] = std::hypot(model::own_steps * step * value, floor, steps.tiny);
    if (value <= vanishing && sampled <= step * vanishing) own[i] += step * scale;
    deviation[i] = std::hypot(sampled, own[i]);
  }
}

double Field::bound(Index i) const { return lone_deviations_ * deviation[i] + lone_floor_; }

void Field::admit(const Tensors& others, double share, double most) {
  if (others.empty()) return;
  std::vector<double> factors = variances_of(others, size());
  for (Index i = 0; i < size(); ++i) {
    const double raised = std::min(share * std::sqrt(factors[i]), most);
    factors[i] =
        raised > deviation[i] ? std::sqrt((raised * raised - deviation[i] * deviation[i]) / factors[i]) : 0;
    deviation[i] = std::max(deviation[i], raised);
  }
  for (std::size_t k = 0; k < samples(); ++k) {
    noise.of_inputs[k] = noise.of_inputs[k].copy();
    const std::span<double> moves = noise.of_inputs[k].writable_floats();
    const std::span<const double> added = others[k % others.size()].floats();
    for (Index i = 0; i < size(); ++i) moves[i] += factors[i] * added[i];
  }
}

bool Field::cancels() const {
  return !noise.inner_for_any_dy.empty() && root_mean_square(noise.inner_for_any_dy[0].floats()) >
                                                steps.scatter * typical * std::sqrt(steps.terms);
}

Field Field::at_worst() const {
  Field worst = *this;
  worst.admit(noise.inner);
  worst.admit(noise.inner_for_any_dy);
  double noisiest = 0;
  for (Index i = 0; i < size(); ++i) {
    if (!is_judged(i)) continue;
    noisiest = std::max(noisiest, worst.deviation[i]);
    worst.deviation[i] =
        std::max(worst.deviation[i], noise.farthest.floats()[i] / model::farthest_smooth_move);
  }
  worst.lone_deviations_ = model::entry_deviations;
  worst.lone_floor_ += model::entry_deviations * noisiest;
  return worst;
}

bool Field::is_zero() const {
  Index clear = 0;
  for (Index i = 0; i < size(); ++i)
    clear += static_cast<Index>(is_judged(i) && std::abs(truth.floats()[i]) > deviation[i]);
  return clear == 0;
}

}  // namespace gradcheck
