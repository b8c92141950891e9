#include "checkers/values/compare/ruling.h"

#include "checkers/function/wrong_values.h"
#include "checkers/values/compare/numbers.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

/// The longest move of one element, to one side, that leaves every output within a rounding.
double hidden_move(const Subject& tested, const Subject& exact, const std::function<Point(double)>& moved_by,
                   double first, double longest) {
  const std::span<const double> y = exact.y.floats();
  double move = first;
  for (; std::abs(2 * move) <= longest; move *= 2) {
    const Tensor outputs = exact.forward({moved_by(2 * move)})[0];
    const auto is_close = [&](double a, double b) {
      return a == b || std::abs(a - b) <= epsilon(tested.precision()) * std::abs(b);
    };
    if (!std::ranges::equal(outputs.floats(), y, is_close)) break;
  }
  return move;
}

bool is_true_nearby(const Field& field, Index i, const Subject& tested, const Subject& exact, int place,
                    const Tensor& weights) {
  const Tensor& x = exact.input(place);
  const Index element = field.rows.entry(i);
  const double value = x.floats()[element];
  const double claim = field.got.floats()[i];
  if (!std::isfinite(value) || !std::isfinite(claim) || value == 0) return false;
  const auto moved_by = [&](double move) {
    return Point{{exact.wrt[place], Tensor::of_integers({1}, {element}),
                  Tensor::of({1}, {value + move}).converted_to(x.dtype())}};
  };
  // Fewer outputs than elements cannot stand in for them.
  const double longest =
      exact.y.size() < x.size() ? 0 : model::longest_hidden_move * std::max(std::abs(value), 1.0);
  double low = field.truth.floats()[i];
  double high = low;
  for (const double side : {1.0, -1.0}) {
    const double first = side * model::first_move_steps * field.steps.scatter * std::abs(value);
    for (const Claims& near : exact.gradients_near(
             {moved_by(first), moved_by(hidden_move(tested, exact, moved_by, first, longest))}, weights)) {
      if (near.empty() || !std::isfinite(near[place].at(element))) continue;
      low = std::min(low, near[place].at(element));
      high = std::max(high, near[place].at(element));
    }
  }
  // A smooth gradient's move is in the deviation already.
  const double reach = model::entry_deviations * field.deviation[i];
  return high - low > reach && claim >= low - reach && claim <= high + reach;
}

/// An excess that no single entry proves is shown by a sum of them, with signs that add up their errors.
struct Proof {
  Proof(const Field& field, const Excess& excess, int tensor, const Shape& shape) {
    constexpr std::size_t most_terms = 256;
    const Index first = excess.entries[0];
    const bool is_alone = excess.kind == Excess::Kind::entry;
    entry = {shape.coordinates(field.rows.entry(first)), field.got.floats()[first],
             field.truth.floats()[first], excess.bound(field, first)};
    double gap = 0;
    for (std::size_t k = 0; k < std::min(excess.entries.size(), is_alone ? 1 : most_terms); ++k) {
      const Index i = excess.entries[k];
      const double factor =
          is_alone ? 1 : std::copysign(field.pooled(first) / field.pooled(i), field.error(i));
      terms.push_back({tensor, field.rows.entry(i), factor});
      expected += factor * field.truth.floats()[i];
      gap += factor * field.error(i);
    }
    bound = is_alone ? entry.bound : gap / 2;
  }

  std::vector<Term> terms;
  double expected = 0;
  double bound = 0;
  Mismatch entry;
};

std::string extent_of(const Field& field, const Excess& excess) {
  if (excess.kind != Excess::Kind::entry) return "";
  const auto known = std::ranges::count_if(field.truth.floats(), [](double v) { return !std::isnan(v); });
  return fmt::format("{} of {} {}entries {} wrong", excess.entries.size(), known,
                     known < field.size() ? "sampled " : (field.rows.are_all() ? "" : "used "),
                     excess.entries.size() == 1 ? "is" : "are");
}

/// How far the judged entries are off as a whole, as shares of the true gradient.
struct Agreement {
  Agreement(const Field& field, const Tensor& gaps) {
    double size = 0;
    for (Index i = 0; i < field.size() && field.typical > 0; ++i) {
      if (!field.is_judged(i)) continue;
      const double truth = field.truth.floats()[i] / field.typical;
      const double error = field.unforgiven(gaps.floats()[i]) / field.typical;
      size += truth * truth;
      factor += error * truth;
      distance += error * error;
    }
    factor = size > 0 ? std::abs(factor) / size : infinity;
    distance = size > 0 ? std::sqrt(distance / size) : infinity;
  }
  explicit Agreement(const Field& field) : Agreement(field, zip(field.got, field.truth, std::minus())) {}

  [[nodiscard]] bool is_close(DType precision) const {
    return factor <= model::most_factor(precision) && distance <= model::most_distance;
  }

  double factor = 0;
  double distance = 0;
};

/// The largest error of an entry, as a share of it or of `scale`, and no less than the least bound.
double largest_share(const Field& field, double scale) {
  double largest = model::least_resolution_steps * field.steps.scatter * field.typical / scale;
  for (Index i = 0; i < field.size(); ++i) {
    if (field.is_judged(i))
      largest =
          std::max(largest, std::abs(field.error(i)) / std::max(std::abs(field.truth.floats()[i]), scale));
  }
  return largest + field.forgiven / scale;
}

/// Noise also swamps a gradient that is merely ill-conditioned, but that one is as large as its terms.
bool is_zero_within_noise(const Field& field, DType precision) {
  const double noise = root_mean_square(field.deviation);
  const double margin = model::zero_deviations(precision);
  bool is_all_noise = true;
  for (Index i = 0; i < field.size(); ++i)
    is_all_noise = is_all_noise && (!field.is_judged(i) ||
                                    std::abs(field.truth.floats()[i]) <=
                                        model::vanishing_share(field.basis.arithmetic) * field.deviation[i]);
  return is_all_noise || (field.typical <= margin * noise &&
                          field.typical <= margin * model::zero_steps * field.steps.scatter * field.natural +
                                               field.steps.tiny);
}

}  // namespace

std::string doubt_of_a_long_sum(const Subject& tested, const Field& field, const Excess& excess) {
  if (tested.precision() != DType::float32 || field.basis.kin == Kin::named) return "";
  const Index i = excess.entries[0];
  const double size = std::max(std::abs(field.truth.floats()[i]), field.typical);
  double terms = field.steps.terms;
  if (field.basis.kin == Kin::own) {
    // The same code adds in the same order, so its rounding in float64 tells how long the sum is.
    double squares = 0;
    for (const Tensor& sample : field.noise.inner)
      squares += std::pow(sample.floats()[i] / field.steps.scatter / size, 2);
    terms = std::min(
        terms, model::terms_for_a_squared_step * squares / static_cast<double>(field.noise.inner.size()));
  }
  const double share = std::abs(field.error(i)) / size;
  if (terms < model::long_sum ||
      !(share <= model::worst_steps_for_each_term * terms * epsilon(DType::float32) / 2))
    return "";
  return fmt::format(
      R"({} off by {:.1e} of its size, which a running float32 sum of so many terms can be; if it is one, allow for it with "accuracy": {:.0e})",
      field.basis.of_outputs ? "an output is" : "the gradient is", share, share);
}

std::optional<Resolution> resolution_if_plainly_right(const Field& field) {
  for (Index i = 0; i < field.size(); ++i) {
    if (!field.fits(i)) return std::nullopt;
  }
  if (find_excess(field)) return std::nullopt;
  if (field.typical <= model::vanishing_share(DType::float64) * model::own_vanishing * field.natural)
    return Resolution{model::least_resolution_steps * field.steps.scatter * field.natural / field.weight,
                      true};
  if (!Agreement(field).is_close(DType::bfloat16)) return std::nullopt;
  return Resolution{largest_share(field, field.typical)};
}

Assessment agreement_of(const Subject& tested, int place, const Field& field, Reruns& reruns) {
  const DType precision = tested.precision();
  if (std::ranges::count(field.noise.is_on_kink, false) == 0) return {};
  Agreement seen(field);
  if (!seen.is_close(precision) && is_zero_within_noise(field, precision)) {
    const double noise = model::entry_deviations * root_mean_square(field.deviation);
    return {.resolution = Resolution{noise / field.weight, true}};
  }
  // A kink that one rounding has crossed here is not crossed nearby.
  if (!seen.is_close(precision) && seen.distance <= model::most_distance && precision == DType::float32) {
    std::vector<double> factors{seen.factor};
    for (const Tensor& gaps : reruns.nearby_errors(place))
      factors.push_back(std::fmin(Agreement(field, gaps).factor, infinity));
    std::ranges::sort(factors);
    seen.factor = factors[factors.size() / 2];
  }
  const std::string& name = tested.names[tested.wrt[place]];
  if (!seen.is_close(precision)) {
    return {
        .doubt = fmt::format(
            R"(the gradient of {} is off by {:.3g}% as a whole, which rounding in {} can explain at these inputs; use a wider dtype or better conditioned inputs, or allow for it with "accuracy")",
            name, 100 * seen.distance, name_of(precision))};
  }
  const double largest = largest_share(field, field.typical);
  Assessment result{.resolution = Resolution{std::min(largest, 1.0)}};
  if (largest > 1)
    result.add_note(
        fmt::format("a rounding changes some entries of the gradient of {} by their whole size", name));
  return result;
}

std::optional<Excess> hear_excess(Field& field, Reruns& reruns, const Subject& tested, const Subject& exact,
                                  int place, const Tensor& weights, std::string& doubt) {
  std::optional<Excess> excess = reruns.standing_excess(field, place);
  for (int round = 0; excess && excess->is_about_sizes(); ++round) {
    std::vector<Index>& entries = excess->entries;
    if (round == model::rounds_of_hearings) {
      doubt = fmt::format(
          "many entries, such as {}, are right only for inputs that the rounded outputs cannot tell from "
          "these; use "
          "inputs at which the op does not saturate",
          entry_name(tested, place, field.rows.entry(entries[0])));
      return std::nullopt;
    }
    for (std::size_t k = 0; k < std::min(entries.size(), model::moved_suspects); ++k) {
      if (!is_true_nearby(field, entries[k], tested, exact, place, weights)) {
        std::swap(entries[0], entries[k]);
        return excess;
      }
      // Against an unnamed oracle it stays in the field, since its error counts against a pass.
      const Index i = entries[k];
      if (field.basis.kin == Kin::named) field.noise.is_on_kink[i] = true;
      field.deviation[i] = field.own[i] = std::max(field.deviation[i], std::abs(field.error(i)));
    }
    excess = reruns.standing_excess(field, place);
  }
  return excess;
}

Finding wrong_gradient_field(const Subject& tested, int place, const Tensor& weights, const Field& field,
                             const Excess& excess) {
  const Proof proof(field, excess, place, tested.input(place).shape());
  Finding finding = wrong_entry(tested, proof.terms, weights, proof.entry.got, proof.expected, proof.bound);
  finding.entry = proof.entry;
  finding.message = excess.describe();
  finding.extent = extent_of(field, excess);
  finding.mistake.reset();  // Several terms are no tie here.
  finding.diagnosis.clear();
  return finding;
}

Finding wrong_output_field(const Subject& tested, int output, const Field& field, const Excess& excess) {
  const Proof proof(field, excess, output, tested.outputs[output].shape());
  Finding finding = wrong_output(tested, proof.terms[0], proof.entry, "");
  finding.witness->terms = proof.terms;
  finding.witness->low = proof.expected - proof.bound;
  finding.witness->high = proof.expected + proof.bound;
  finding.message = excess.describe();
  finding.extent = extent_of(field, excess);
  return finding;
}

Assessment resolution_of(const Subject& tested, int place, const Field& field, double unseen) {
  const bool is_zero = field.is_zero();
  const double weight = std::max(field.weight, smallest_normal(DType::float64));
  double coarsest = unseen / (is_zero ? weight : field.typical);
  double judged = 0;
  double blurred = 0;
  for (Index i = 0; i < field.size(); ++i) {
    if (!field.is_judged(i)) continue;
    const double share = (field.bound(i) + field.forgiven) /
                         (is_zero ? weight : std::max(std::abs(field.truth.floats()[i]), field.typical));
    ++judged;
    blurred += static_cast<double>(share > 1);
    if (share <= 1) coarsest = std::max(coarsest, share);
  }
  Assessment result{.resolution = Resolution{std::max(coarsest, field.steps.scatter), is_zero}};
  const std::string& name = tested.names[tested.wrt[place]];
  if (blurred > model::most_blurred_share * judged || !(coarsest <= 1)) {
    result.add_doubt(
        fmt::format("rounding in {} could hide a whole entry of the gradient of {}; use a wider dtype, a "
                    "smaller case, or inputs "
                    "away from kinks",
                    name_of(tested.precision()), name));
  } else if (blurred > 0) {
    result.add_note(
        fmt::format("{} entries of the gradient of {} could change by their whole size with a rounding, and "
                    "the resolution leaves "
                    "them out",
                    blurred, name));
  }
  return result;
}

}  // namespace gradcheck
