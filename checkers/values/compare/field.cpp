#include "checkers/values/compare/field.h"

#include "checkers/values/compare/numbers.h"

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

/// The share of the largest entry that is no error.
double forgiven_share(const Subject& tested, const Basis& basis) {
  const bool is_only_accuracy = basis.of_outputs && basis.kin != Kin::own;
  return is_only_accuracy ? model::accuracy_margin * tested.rounding.accuracy : tested.rounding.forgiven();
}

double vanishing_share(const Basis& basis) {
  return model::vanishing_share(basis.arithmetic) * (basis.kin == Kin::own ? model::own_vanishing : 1);
}

/// Another implementation may take a slope from its rounded output, as in 1 - y * y, where the library's does
/// not. The catalogue's ops have slopes of about 1 at most where that happens.
double loss_of_another_formula(const Subject& tested, const Field::Setting& setting) {
  const DType precision = tested.precision();
  if (setting.basis.kin != Kin::catalogue) return 0;
  return model::other_formula_roundings(precision) * epsilon(precision) *
         (precision <= DType::float32 && !setting.basis.of_outputs ? setting.weight : setting.natural);
}

}  // namespace

std::optional<Resolution> Field::closeness(const Subject& tested, const Claim& claimed, const Claim& expected,
                                           const Setting& setting) {
  const Magnitudes sizes = magnitudes_of(expected.stored());
  if (!sizes.all_finite || sizes.largest >= largest_finite(tested.precision()) / model::gradient_headroom)
    return std::nullopt;
  const Steps steps(tested, setting.basis, claimed.size());
  const bool is_zero = sizes.largest <= vanishing_share(setting.basis) * setting.natural;
  const double share = model::entry_deviations * model::own_steps * steps.scatter;
  const double forgiven = forgiven_share(tested, setting.basis) * sizes.largest;
  const double floor = (is_zero ? share * setting.natural : 0) + forgiven;
  if (find_difference(claimed, expected, 1, share, floor)) return std::nullopt;
  const double of_steps = model::least_resolution_steps * steps.scatter;
  if (is_zero) return Resolution{of_steps * setting.natural / setting.weight, true};
  return Resolution{of_steps + forgiven / sizes.mean};
}

Field::Field(const Subject& tested, Tensor claimed, Tensor expected, Noise measured, const Setting& setting)
    : got(std::move(claimed)),
      truth(std::move(expected)),
      noise(std::move(measured)),
      basis(setting.basis),
      steps(tested, basis, got.size()),
      deviation(got.size()),
      own(got.size()),
      natural(setting.natural),
      weight(setting.weight),
      lone_deviations_(noise.inner.empty() ? model::entry_deviations : model::lasting_deviations),
      top_(largest_finite(tested.precision()) / model::gradient_headroom) {
  const double step = steps.scatter;
  noise.is_on_kink.resize(size());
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
  forgiven = forgiven_share(tested, basis) * sizes.largest;
  lone_floor_ =
      step * std::min(model::lone_steps_of_largest * sizes.largest, model::lone_steps_of_typical * typical) +
      loss_of_another_formula(tested, setting);
  pooled_floor_ = std::pow(model::pooled_steps * step * sizes.mean, 2);

  // The oracle rounds its running sums at every term, which no right kernel does in a half type. So its
  // rounding says where errors fall, but counts for no more in all than a few roundings are known to give.
  if (inner_variance > 0) {
    const auto count = static_cast<double>(judged.size());
    const double known =
        (basis.kin == Kin::own ? model::own_inner_margin : 1) *
        std::max({std::sqrt(input_variance / count), setting.plain_error, step * setting.natural});
    inner_share_ = std::min(1.0, std::max(known / std::sqrt(inner_variance / count),
                                          model::least_inner_steps * epsilon(DType::float32) / 2 / step));
  }

  const double scale = std::max(typical, natural);
  const double vanishing = vanishing_share(basis) * scale;
  const double floor =
      step * typical *
      (basis.is_probed ? model::claim_typical_steps : model::typical_steps(tested.precision()));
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
