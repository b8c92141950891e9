#include "checkers/values/compare/reruns.h"

#include <numbers>

#include "checkers/values/compare/numbers.h"
#include "ops/kernels/arithmetic.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

/// One result's errors in several runs. A run that gave no number for an entry does not count there.
struct Spread {
  Spread(const Field& field, const Tensors& runs) : mean(field.size()) {
    for (std::size_t run = 0; run < runs.size(); ++run) residuals.push_back(Tensor::zeros(field.got.shape()));
    for (Index i = 0; i < field.size(); ++i) {
      double sum = field.error(i);
      double count = 1;
      for (const Tensor& errors : runs) {
        if (!std::isfinite(errors.floats()[i])) continue;
        sum += field.unforgiven(errors.floats()[i]);
        ++count;
      }
      mean[i] = sum / count;
      for (std::size_t run = 0; run < runs.size(); ++run) {
        const double residual = field.unforgiven(runs[run].floats()[i]) - mean[i];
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
  field.forgiven = 0;
  return field;
}

}  // namespace

std::vector<Tensors> Reruns::errors_of(int runs, bool moves_inputs, std::uint64_t seed) const {
  const double size = model::rerun_steps * Steps(tested_, centre_.basis, tested_.y.size()).scatter;
  const auto results_of = [&](const Subject& function, int run) {
    Random random(random_bits(seed, run));
    Point point;
    // The other inputs may be masks or tables, of which a kernel knows more than their values.
    for (const int input : moves_inputs ? tested_.wrt : std::vector<int>()) {
      const Tensor& x = tested_.x[input];
      // A mean or a norm hardly moves unless the elements move together.
      const double factor = 1 + size * (2 * unit_interval(random.bits()) - 1);
      const Tensor moved = shaken(x.converted_to(DType::float64) * factor, size, random.bits());
      point.push_back({input, {}, moved.converted_to(x.dtype()).converted_to(function.x[input].dtype())});
    }
    if (!centre_.weights) return centre_.at(function, point, {});
    const Tensor weights = shaken(centre_.weights, size, random.bits());
    return centre_.at(function, point, tested_.flatten_weights(tested_.split(weights)));
  };
  // One side after the other, since a worker holds one case at a time.
  std::vector<Tensors> errors(runs);
  for (int run = 0; run < runs; ++run) errors[run] = results_of(tested_, run);
  for (int run = 0; run < runs; ++run) {
    const Tensors truths = results_of(exact_, run);
    if (errors[run].size() != truths.size()) errors[run].clear();
    for (std::size_t k = 0; k < errors[run].size(); ++k)
      errors[run][k] = zip(errors[run][k], truths[k], std::minus());
  }
  std::erase_if(errors, [](const Tensors& run) { return run.empty(); });
  return errors;
}

Tensors Reruns::nearby_errors(std::size_t k) {
  if (!nearby_) nearby_ = errors_of(model::nearby_reruns, true, seed_);
  Tensors errors;
  for (const Tensors& run : *nearby_) errors.push_back(run[k]);
  return errors;
}

/// What the forward pass saved is the same for any dy, so its rounding drops out between two that are close.
bool Reruns::has_noisy_backward(const Field& field, std::size_t k) {
  if (!for_other_dy_) for_other_dy_ = errors_of(1, false, ~seed_);
  if (for_other_dy_->empty()) return true;
  const std::span<const double> other = (*for_other_dy_)[0][k].floats();
  return find_scatter(with_errors(field,
                                  [&](Index i) {
                                    return std::isfinite(other[i])
                                               ? (other[i] - field.error(i)) / std::numbers::sqrt2
                                               : field.error(i);
                                  }))
      .has_value();
}

std::optional<Excess> Reruns::lasting_excess(Field& field, std::size_t k) {
  // What cancelling terms lose may last, as a saturated value always rounds the same way.
  if (field.cancels()) field.admit(field.noise.inner_for_any_dy);
  const Spread spread(field, nearby_errors(k));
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
