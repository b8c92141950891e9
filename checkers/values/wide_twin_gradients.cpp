#include "checkers/values/wide_twin.h"

namespace gradcheck {
namespace {

/// One comparison of a target's gradients with the exact ones.
class GradientComparison {
 public:
  GradientComparison(const Subject& tested, const Subject& exact, const Trial& trial, Claims truth,
                     double absolute_allowance, double margin, std::uint64_t seed)
      : tested_(tested),
        exact_(exact),
        trial_(trial),
        truth_(std::move(truth)),
        margin_(margin),
        seed_(seed),
        relative_(model::allowance(tested.precision(), model::float64_gradient_share) +
                  model::accuracy_margin * tested.rounding.accuracy),
        weight_(magnitudes_of(trial.weights.floats()).mean) {
    const double absolute = absolute_allowance * weight_ * model::gradient_cancellation(tested.precision());
    for (const Claim& claim : truth_) {
      sizes_.push_back(magnitudes_of(claim.stored()));
      floors_.push_back(relative_ * sizes_.back().mean + absolute);
      widest_.push_back(floors_.back() + relative_ * sizes_.back().largest);
    }
  }

  [[nodiscard]] double tolerance(const Term& term) const {
    const double want = truth_[term.tensor].at(term.index);
    return floors_[term.tensor] + (std::isfinite(want) ? relative_ * std::abs(want) : 0);
  }

  /// The entries that differ by more than plain rounding, worst first.
  std::vector<Term> suspects() {
    std::vector<std::pair<double, Term>> found;
    for (int place = 0; place < tested_.places(); ++place) {
      const Claim& claim = trial_.claims[place];
      const bool aligned = claim.stores_same_entries(truth_[place]);
      for (Index k = 0; k < (aligned ? std::ssize(claim.stored()) : claim.size()); ++k) {
        const Term term{place, aligned ? claim.index_of_stored(k) : k};
        const double want = truth_[place].at(term.index);
        const double gap = std::abs(claim.at(term.index) - want);
        if (!(std::abs(want) < largest_finite(tested_.precision()) / model::gradient_headroom)) {
          result.add_doubt(fmt::format(
              "the true gradient at {} is {} or does not fit in {}; move the input away from that point",
              entry_name(tested_, place, term.index), std::isnan(want) ? "undefined" : "infinite",
              name_of(tested_.precision())));
        } else if (!(gap <= tolerance(term))) {
          found.emplace_back(std::isnan(gap) ? std::numeric_limits<double>::infinity() : gap / widest_[place],
                             term);
        }
      }
    }
    std::stable_sort(found.begin(), found.end(),
                     [](const auto& a, const auto& b) { return a.first > b.first; });
    std::vector<Term> terms(found.size());
    std::ranges::transform(found, terms.begin(), [](const auto& pair) { return pair.second; });
    return terms;
  }

  void rule_on(const Survey& survey, const std::string& source) {
    std::vector<const Survey::Sum*> sums;
    for (const Survey::Sum& entry : survey.entries) sums.push_back(&entry);
    const auto gap = [&](const Survey::Sum* sum) {
      return std::abs(sum_at(trial_.claims, sum->terms) - sum_at(truth_, sum->terms));
    };
    std::stable_sort(sums.begin(), sums.end(),
                     [&](auto* a, auto* b) { return !std::isnan(gap(b)) && !(gap(a) <= gap(b)); });
    for (const Survey::Sum* entry : sums) {
      const Term& term = entry->terms[0];
      const auto is_about_it = [&](const Finding& finding) {
        return finding.input == tested_.names[tested_.wrt[term.tensor]];
      };
      if (std::isfinite(sum_at(truth_, entry->terms)) && !(gap(entry) <= tolerance(term)) &&
          std::ranges::none_of(result.findings, is_about_it)) {
        rule_on_entry(*entry, source);
      }
    }
    for (const Survey::Sum& tie : survey.ties) {
      // Only a sum that is the same all around the tie says anything.
      const bool is_constant =
          tie.range.high - tie.range.low <= model::constant_sum_tolerances * tie.range.tolerance;
      const double got = sum_at(trial_.claims, tie.terms);
      if (result.findings.empty() && is_constant && std::isfinite(got) &&
          beyond(tie.range, got) > reach(tie.range) && !tie.range.broken)
        convict(tie, source);
    }
  }

  void state_resolution(bool is_verified) {
    const bool is_measurable = is_verified && tested_.precision() == DType::float32;
    for (std::size_t place = 0; place < truth_.size(); ++place) {
      if (truth_[place].size() == 0) continue;
      const double threshold = 2 * margin_ * widest_[place];
      const bool is_zero = sizes_[place].mean <= floors_[place];
      double value = threshold / (is_zero ? std::max(weight_, 1e-300) : sizes_[place].mean);
      if (is_measurable && !is_zero && value > fine_enough && agrees_finely(place)) value = fine_enough;
      if (is_measurable && is_zero && is_thin_and_astray(place)) {
        result.resolution.reset();
        return result.add_doubt(
            fmt::format("the gradient of {} is right in float64 and differs as a whole in float32, but its "
                        "entries are too small to rule out rounding; use a smaller case",
                        tested_.names[tested_.wrt[place]]));
      }
      result.limit_resolution({value, is_zero});
    }
  }

  Assessment result;

 private:
  static constexpr double fine_enough = model::fine_enough(DType::float32);

  /// The threshold is on the scale of dy, far above the gradient of a mean. What a verified twin leaves open
  /// is only an error of the narrow dtype's own, and that can be measured.
  [[nodiscard]] bool agrees_finely(std::size_t place) const {
    return !find_difference(trial_.claims[place], truth_[place], 1, 0, fine_enough / 2 * sizes_[place].mean);
  }

  /// A mean over a million elements has entries below the floor, yet together they are as large as dy.
  [[nodiscard]] bool is_thin_and_astray(std::size_t place) const {
    const Claim& truth = truth_[place];
    double total = 0;
    double error = 0;
    for (Index k = 0; k < std::ssize(truth.stored()); ++k) {
      total += std::abs(truth.stored()[k]);
      error += std::abs(trial_.claims[place].at(truth.index_of_stored(k)) - truth.stored()[k]);
    }
    const double total_weight = weight_ * static_cast<double>(trial_.weights.size());
    return total > fine_enough * total_weight && error > fine_enough * total;
  }

  static double beyond(const Range& range, double got) { return std::max(range.low - got, got - range.high); }

  /// A narrow range is rounding's doing, and the samples have seen only part of it. A wide one is a kink's.
  [[nodiscard]] double slack(const Range& range) const {
    const double width = range.high - range.low;
    const bool two_valued = range.low_hits >= model::sightings_of_an_end &&
                            range.high_hits >= model::sightings_of_an_end &&
                            width > model::kink_tolerances * range.tolerance;
    return range.tolerance + (two_valued ? 0 : model::range_margin * width);
  }

  /// How far outside the range a claim must lie to be convicted.
  [[nodiscard]] double reach(const Range& range) const {
    return margin_ * range.tolerance +
           std::min(margin_, model::own_twin_spread_margin) * (slack(range) - range.tolerance);
  }

  void rule_on_entry(const Survey::Sum& entry, const std::string& source) {
    const Term& term = entry.terms[0];
    const Range& range = entry.range;
    const double got = sum_at(trial_.claims, entry.terms);
    const std::string name = entry_name(tested_, term.tensor, term.index);
    if (range.broken || !std::isfinite(got)) {
      // Beside a singularity the samples say little, but differences along this one element may.
      if (hearings_left_-- > 0 &&
          (is_smooth_along(term) ||
           (!range.broken &&
            range.high - range.low <= model::singular_width * (weight_ + sizes_[term.tensor].largest)))) {
        Survey::Sum exact_value = entry;
        if (range.broken || range.high - range.low > model::singular_width * weight_)
          exact_value.range.low = exact_value.range.high = sum_at(truth_, entry.terms);
        if (!(beyond(exact_value.range, got) <= margin_ * range.tolerance)) convict(exact_value, source);
        return;
      }
      return result.add_doubt(
          fmt::format("the op has no derivative at {}, and the gradient there differs from the reference's; "
                      "move it off that point",
                      name));
    }
    const double distance = beyond(range, got);
    if (distance > reach(range) && !range.undersampled) return convict(entry, source);
    const bool is_kink = range.high - range.low >
                             model::kink_width_share * std::max(std::abs(range.low), std::abs(range.high)) &&
                         range.high - range.low > model::kink_tolerances * range.tolerance;
    if (is_kink && distance <= range.tolerance)
      return result.add_note("some elements are at a kink or tie, where any valid subgradient passes");
    if (distance > slack(range) || (is_kink && range.high - range.low > model::kink_width_share * weight_)) {
      return result.add_doubt(
          fmt::format("the gradient at {} differs from the wider dtype's, by an amount that rounding or a "
                      "tie might explain; use a wider dtype or other inputs",
                      name));
    }
    widest_[term.tensor] = std::max(widest_[term.tensor], reach(range) / margin_);
  }

  [[nodiscard]] bool is_smooth_along(const Term& term) const {
    if (!std::isfinite(exact_.input(term.tensor).floats()[term.index])) return false;
    Differencer differencer(exact_);
    const Tensor weights = exact_.on_usable_outputs(trial_.weights);
    const Estimate slope = weigh(measure_column(differencer, {term}, seed_), weights);
    const double room = tolerance(term) + model::smooth_slope_share * weight_;
    return slope.worst_case <= room &&
           std::abs(slope.value - truth_[term.tensor].at(term.index)) <= model::conviction_margin * room;
  }

  void convict(const Survey::Sum& sum, const std::string& source) {
    const Range& range = sum.range;
    const double want = sum_at(truth_, sum.terms);
    const double reach = this->reach(range);
    Finding finding = wrong_entry(tested_, sum.terms, trial_.weights, sum_at(trial_.claims, sum.terms), want,
                                  std::max(want - range.low, range.high - want) + reach);
    finding.witness->low = range.low - reach;
    finding.witness->high = range.high + reach;
    finding.source = source;
    if (sum.terms.size() == 1 && range.high - range.low > reach) {
      finding.entry->bound = reach;
      finding.blame(Mistake::invalid_subgradient,
                    fmt::format("not a valid subgradient: at this kink it must lie between {:.4g} and {:.4g}",
                                range.low, range.high));
    }
    result.findings.push_back(std::move(finding));
  }

  const Subject& tested_;
  const Subject& exact_;
  const Trial& trial_;
  Claims truth_;
  double margin_;
  std::uint64_t seed_;
  double relative_;
  double weight_;
  std::vector<Magnitudes> sizes_;
  std::vector<double> floors_;
  std::vector<double> widest_;
  int hearings_left_ = model::singular_hearings;
};

}  // namespace

std::optional<Assessment> WideTwin::pass_if_close(const Subject& tested, const Trial& trial,
                                                  const Claims& truth) const {
  const double share = model::close_roundings * epsilon(tested.precision());
  for (std::size_t place = 0; place < truth.size(); ++place) {
    const Magnitudes sizes = magnitudes_of(truth[place].stored());
    if (!sizes.all_finite || find_difference(trial.claims[place], truth[place], 1, share, share * sizes.mean))
      return std::nullopt;
  }
  GradientComparison comparison(tested, exact, trial, truth, absolute_allowance(tested.precision()), margin_,
                                seed_);
  comparison.state_resolution(true);
  return std::move(comparison.result);
}

Assessment WideTwin::compare_gradients(const Subject& tested, const Trial& trial, bool is_verified) const {
  Subject same = exact;
  same.wrt = tested.wrt;
  GradientComparison comparison(tested, same, trial, same.gradient(trial.weights),
                                absolute_allowance(tested.precision()), margin_, seed_);
  const std::vector<Term> suspects = comparison.suspects();
  if (!suspects.empty()) same.session().has_open_mismatch = true;
  const double size = model::disturbance(tested.precision());
  std::uint64_t calls = 0;
  const Sampler sampler{
      [&](std::vector<Point> points) {
        std::vector<Claims> samples;
        samples.reserve(points.size());
        for (Point& point : points)
          samples.push_back(disturbed_gradient(same, std::move(point), trial.weights, size, ++calls));
        return samples;
      },
      [size](double value) {
        return value == 0 ? size * size : model::input_disturbance * size * std::abs(value);
      },
      [&](const Term& term) { return comparison.tolerance(term); }};
  constexpr std::size_t few = model::first_suspects;
  for (const std::size_t count :
       {std::min(few, suspects.size()), suspects.size() > few ? suspects.size() : 0}) {
    if (count == 0 || !comparison.result.findings.empty()) continue;
    const std::vector<Term> entries =
        with_equal_elements(same, {suspects.begin(), suspects.begin() + static_cast<Index>(count)});
    comparison.rule_on(survey_neighbourhood(same, trial.claims, entries, sampler, seed_), source_);
  }
  comparison.state_resolution(is_verified);
  return std::move(comparison.result);
}

}  // namespace gradcheck
