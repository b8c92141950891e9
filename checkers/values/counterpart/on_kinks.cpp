#include "checkers/values/counterpart/on_kinks.h"

#include <map>

#include "checkers/function/wrong_values.h"
#include "checkers/values/counterpart/numbers.h"
#include "checkers/values/kinks/neighbourhood.h"
#include "checkers/values/wide_twin.h"

namespace gradcheck {
namespace {

/// Equal elements share a sum that is the same whichever of them wins. A half type has near ties as well,
/// so the moves that show this must be far below its rounding.
std::optional<Finding> find_wrong_tie(const Subject& tested, const Subject& exact, DType inner,
                                      const Tensor& weights, const std::vector<Field>& fields,
                                      std::uint64_t seed) {
  std::map<double, std::vector<Term>> ties;
  for (int place = 0; place < tested.places(); ++place) {
    const std::span<const double> x = tested.input(place).floats();
    for (Index i = 0; i < fields[place].size(); ++i) {
      if (fields[place].noise.is_on_kink[i] && std::isfinite(x[i])) ties[x[i]].push_back({place, i});
    }
  }
  std::vector<Claims> around;
  for (const auto& tie : ties) {
    const std::vector<Term>& terms = tie.second;
    double got = 0;
    double truth = 0;
    double bound = 0;
    for (const Term& term : terms) {
      const Field& field = fields[term.tensor];
      got += field.got.floats()[term.index];
      truth += field.truth.floats()[term.index];
      bound = std::hypot(bound, field.bound(term.index) + model::entry_deviations * field.steps.scatter *
                                                              std::abs(field.got.floats()[term.index]));
    }
    if (terms.size() < 2 || !(std::abs(got - truth) > model::conviction_margin * bound)) continue;
    if (around.empty()) {
      std::vector<Point> points;
      points.reserve(model::full_noise_samples);
      for (int k = 0; k < model::full_noise_samples; ++k)
        points.push_back(disturbed_point(exact, (k % 2 == 0 ? 1 : -1) * model::inner_disturbance(inner),
                                         random_bits(seed, k / 2)));
      around = exact.gradients_near(std::move(points), weights);
    }
    if (std::ranges::all_of(
            around, [&](const Claims& near) { return std::abs(sum_at(near, terms) - truth) <= bound; }))
      return wrong_entry(tested, terms, weights, got, truth, model::conviction_margin * bound);
  }
  return std::nullopt;
}

}  // namespace

Assessment judge_kinks(const Subject& tested, const Subject& exact, DType inner, const Tensor& weights,
                       const std::vector<Field>& fields, std::uint64_t seed) {
  Trial on_kinks{weights, {}};
  bool differs = false;
  bool is_right_elsewhere = true;
  for (const Field& field : fields) {
    Tensor claim = field.truth.copy();
    for (Index i = 0; i < field.size(); ++i) {
      if (!field.noise.is_on_kink[i]) {
        is_right_elsewhere = is_right_elsewhere && std::abs(field.error(i)) <= field.bound(i);
        continue;
      }
      claim.writable_floats()[i] = field.got.floats()[i];
      differs =
          differs || !(std::abs(field.error(i)) <= model::entry_deviations * field.steps.scatter *
                                                       (std::abs(field.truth.floats()[i]) + field.typical));
    }
    on_kinks.claims.emplace_back(claim, claim.shape());
  }
  if (!differs) return {};
  // Otherwise a rounding may have let a third element win.
  if (std::optional<Finding> tie =
          is_right_elsewhere ? find_wrong_tie(tested, exact, inner, weights, fields, seed) : std::nullopt)
    return Assessment::of(std::move(tie));
  Assessment result = WideTwin(exact, "", model::own_twin_margin(tested.precision()), seed)
                          .compare_gradients(tested, on_kinks);
  result.resolution.reset();
  return result;
}

}  // namespace gradcheck
