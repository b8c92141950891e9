#include "checkers/values/counterpart/reruns.h"

#include <numbers>

#include "checkers/values/counterpart/numbers.h"
#include "ops/kernels/arithmetic.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

/// One result's errors in several runs. A run that gave no number for an entry does not count there.
struct Spread {
  Spread(const Field& field, const std::vector<Tensors>& runs, std::size_t k) : mean(field.size()) {
    for (std::size_t run = 0; run < runs.size(); ++run) residuals.push_back(Tensor::zeros(field.got.shape()));
    for (Index i = 0; i < field.size(); ++i) {
      double sum = field.error(i);
      double count = 1;
      for (const Tensors& errors : runs) {
        if (!std::isfinite(errors[k].floats()[i])) continue;
        sum += errors[k].floats()[i];
        ++count;
      }
      mean[i] = sum / count;
      for (std::size_t run = 0; run < runs.size(); ++run) {
        const double residual = runs[run][k].floats()[i] - mean[i];
        if (std::isfinite(residual)) residuals[run].writable_floats()[i] = residual;
      }
    }
  }

  std::vector<double> mean;
  Tensors residuals;
};

template <class Error>
Field with_errors(Field field, const Error& error) {
  field.got = field.got.converted_to(DType::float64).copy();
  const std::span<double> got = field.got.writable_floats();
  for (Index i = 0; i < field.size(); ++i) got[i] = field.truth.floats()[i] + error(i);
  return field;
}

}  // namespace

Tensors Reruns::errors_at(bool moves_inputs, std::uint64_t seed) const {
  const double size = model::rerun_steps * Steps(tested_, tested_.y.size()).scatter;
  Random random(seed);
  Point narrow;
  Point wide;
  // The other inputs may be masks or tables, of which a kernel knows more than their values.
  for (const int input : moves_inputs ? tested_.wrt : std::vector<int>()) {
    const Tensor& x = tested_.x[input];
    // A mean or a norm hardly moves unless the elements move together.
    const double factor = 1 + size * (2 * unit_interval(random.bits()) - 1);
    const Tensor scaled = map(x.converted_to(DType::float64), [factor](double v) { return v * factor; });
    narrow.push_back({input, {}, shaken(scaled, size, random.bits()).converted_to(x.dtype())});
    wide.push_back({input, {}, narrow.back().values.converted_to(centre_.subject.x[input].dtype())});
  }
  const Tensor weights =
      centre_.weights ? tested_.flatten_weights(tested_.split(shaken(centre_.weights, size, random.bits())))
                      : Tensor();
  Tensors errors = (weights ? gradients_at(tested_) : outputs_at(tested_))(narrow, weights);
  const Tensors truths = centre_.evaluate(wide, weights);
  if (errors.size() != truths.size()) return {};
  for (std::size_t k = 0; k < errors.size(); ++k) errors[k] = zip(errors[k], truths[k], std::minus());
  return errors;
}

/// What the forward pass saved is the same for any dy, so its rounding drops out between two that are close.
bool Reruns::has_noisy_backward(const Field& field, std::size_t k) {
  if (!for_other_dy_) for_other_dy_ = errors_at(false, ~seed_);
  if (for_other_dy_->empty()) return true;
  const std::span<const double> other = (*for_other_dy_)[k].floats();
  return find_scatter(with_errors(field,
                                  [&](Index i) {
                                    return std::isfinite(other[i])
                                               ? (other[i] - field.error(i)) / std::numbers::sqrt2
                                               : field.error(i);
                                  }))
      .has_value();
}

std::optional<Excess> Reruns::lasting_excess(Field& field, std::size_t k) {
  if (!nearby_) {
    nearby_.emplace();
    for (int run = 0; run < model::nearby_reruns; ++run) {
      if (Tensors errors = errors_at(true, random_bits(seed_, run)); !errors.empty())
        nearby_->push_back(std::move(errors));
    }
  }
  // What cancelling terms lose may last, as a saturated value always rounds the same way.
  if (field.cancels()) field.admit(field.noise.inner_for_any_dy);
  const Spread spread(field, *nearby_, k);
  Field averaged = with_errors(field, [&](Index i) { return spread.mean[i]; });
  averaged.admit(spread.residuals, 1 / std::sqrt(static_cast<double>(nearby_->size() + 1)));
  std::optional<Excess> of_all = find_lean(averaged);
  if (!of_all) of_all = find_scatter(averaged);

  // Of many entries and slices, some have a large mean by chance, so each is held to the whole spread. Some
  // may also saturate alone.
  field.admit(field.noise.inner_for_any_dy, 1, root_mean_square(field.deviation));
  field.admit(spread.residuals);
  // A finding shows the case's own inputs, so a lone entry must be wrong there too.
  const Field lasting = with_errors(field, [&](Index i) {
    return std::abs(spread.mean[i]) > field.bound(i) ? field.error(i) : spread.mean[i];
  });
  std::optional<Excess> found = find_lone_entries(lasting);
  if (!found) found = std::move(of_all);
  return found ? found : find_odd_slice(lasting);
}

std::optional<Excess> Reruns::standing_excess(Field& field, std::size_t k) {
  // Without a full sampling, the first look has found nothing.
  std::optional<Excess> excess = field.noise.farthest ? find_excess(field) : std::nullopt;
  if (!excess) return excess;
  const Field worst = field.at_worst();
  if (std::optional<Excess> gross = find_lone_entries(worst)) {
    std::ranges::iter_swap(excess->entries.begin(), std::ranges::find(excess->entries, gross->entries[0]));
    return excess;
  }
  if (std::optional<Excess> scatter = find_scatter(field);
      scatter && (!centre_.weights || find_scatter(worst) || has_noisy_backward(field, k)))
    return scatter;
  if (std::optional<Excess> lasting = lasting_excess(field, k)) return lasting;
  for (Index i = 0; i < field.size(); ++i) {
    if (field.is_judged(i) && std::abs(field.error(i)) > field.bound(i))
      field.deviation[i] = std::abs(field.error(i)) / model::lasting_deviations;
  }
  return std::nullopt;
}

}  // namespace gradcheck
