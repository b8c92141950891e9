#include "checkers/values/compare/on_kinks.h"

#include <set>

#include "checkers/function/wrong_values.h"
#include "checkers/values/compare/numbers.h"
#include "checkers/values/differences/column.h"
#include "checkers/values/kinks/neighbourhood.h"

namespace gradcheck {
namespace {

class KinkJudge {
 public:
  KinkJudge(const Subject& tested, const Centre& centre, const Trial& trial, const Claims& truth,
            std::uint64_t seed)
      : tested_(tested), centre_(centre), exact_(centre.subject), trial_(trial), truth_(truth), seed_(seed) {
    for (const Claim& claim : truth) {
      // At a kink the oracle may give 0 throughout, so the op's own entries set the scale too.
      const Claim& own = trial.claims[sizes_.size()];
      sizes_.push_back(std::max(root_mean_square(claim.stored()), magnitudes_of(own.stored()).mean));
      steps_.emplace_back(tested, centre.basis, claim.size());
    }
  }

  [[nodiscard]] double tolerance(const Term& term) const {
    const double truth = std::abs(truth_[term.tensor].at(term.index));
    const Steps& steps = steps_[term.tensor];
    return model::entry_deviations *
               (steps.scatter * ((std::isfinite(truth) ? truth : 0) + sizes_[term.tensor]) + steps.tiny) +
           tested_.rounding.forgiven() * sizes_[term.tensor];
  }

  [[nodiscard]] bool differs(const Term& term) const {
    return !(std::abs(sum_at(trial_.claims, {term}) - sum_at(truth_, {term})) <= tolerance(term));
  }

  /// Equal elements share a sum that is the same whichever of them wins. A narrow dtype has near ties as
  /// well, so the moves that show this must be far below its rounding, and those for single entries above it.
  Assessment rule(const std::vector<Term>& suspects, bool is_right_elsewhere) {
    const double slight = model::inner_disturbance(centre_.basis.arithmetic);
    const Survey near = survey(with_equal_elements(exact_, suspects), slight);
    std::vector<Term> open;
    for (const Survey::Sum& entry : near.entries) {
      if (differs(entry.terms[0]) && standing_of(entry) != Standing::inside) open.push_back(entry.terms[0]);
    }
    if (!open.empty()) {
      const double rounding = model::near_kink_steps * epsilon(tested_.precision()) / 2;
      for (const Survey::Sum& entry : survey(open, std::max(rounding, slight)).entries) rule_on(entry);
    }
    for (const Survey::Sum& tie : near.ties) {
      // Where other entries are off, a rounding may have let a third element win.
      if (result_.findings.empty() && is_right_elsewhere && !tie.range.broken &&
          tie.range.high - tie.range.low <= tie.range.tolerance && standing_of(tie) == Standing::outside &&
          std::isfinite(sum_at(trial_.claims, tie.terms)))
        convict(tie.terms, tie.range);
    }
    if (result_.passed())
      result_.add_note("some elements are at a kink or tie, where any valid subgradient passes");
    return std::move(result_);
  }

 private:
  [[nodiscard]] Survey survey(const std::vector<Term>& entries, double reach) const {
    const Sampler sampler{
        [&](std::vector<Point> points) { return exact_.gradients_near(std::move(points), trial_.weights); },
        [reach](double value) { return reach * (value == 0 ? reach : std::abs(value)); },
        [&](const Term& term) { return tolerance(term); }};
    return survey_neighbourhood(exact_, trial_.claims, entries, sampler, seed_);
  }

  [[nodiscard]] Standing standing_of(const Survey::Sum& sum) const {
    const double got = sum_at(trial_.claims, sum.terms);
    return std::isfinite(got) ? sum.range.locate(got) : Standing::outside;
  }

  void rule_on(const Survey::Sum& entry) {
    const Term& term = entry.terms[0];
    const auto is_about_it = [&](const Finding& other) {
      return tested_.place_of(other.input) == term.tensor;
    };
    const Standing standing = standing_of(entry);
    if (standing == Standing::inside || std::ranges::any_of(result_.findings, is_about_it)) return;
    const Range& range = entry.range;
    const double usual =
        std::max(centre_.natural_sizes[term.tensor], magnitudes_of(trial_.weights.floats()).mean);
    const bool is_singular =
        range.broken || range.high - range.low > model::singular_width * (usual + sizes_[term.tensor]);
    if (!is_singular && standing == Standing::outside) return convict(entry.terms, range);
    // Beside a singularity the samples say little, but differences along this one element may.
    if (is_singular && hearings_left_-- > 0 && is_smooth_along(term, usual)) {
      const double truth = sum_at(truth_, entry.terms);
      return convict(entry.terms, {truth, truth, range.tolerance});
    }
    const std::string name = entry_name(tested_, term.tensor, term.index);
    result_.add_doubt(
        is_singular ? fmt::format("the op has no derivative at {}, and the gradient there differs from the "
                                  "reference's; move it off that point",
                                  name)
                    : fmt::format("the gradient at {} differs from the wider dtype's, by an amount that a "
                                  "tie might explain; use other inputs",
                                  name));
  }

  [[nodiscard]] bool is_smooth_along(const Term& term, double usual) const {
    if (!std::isfinite(exact_.input(term.tensor).floats()[term.index])) return false;
    Differencer differencer(exact_);
    const Estimate slope =
        weigh(measure_column(differencer, {term}, seed_), exact_.on_usable_outputs(trial_.weights));
    const double room = tolerance(term) + model::smooth_slope_share * usual;
    return slope.worst_case <= room &&
           std::abs(slope.value - sum_at(truth_, {term})) <= model::conviction_margin * room;
  }

  void convict(const std::vector<Term>& terms, const Range& range) {
    const double half_width = (range.high - range.low) / 2;
    Finding finding = wrong_entry(tested_, terms, trial_.weights, sum_at(trial_.claims, terms),
                                  range.low + half_width, half_width + range.tolerance);
    if (terms.size() == 1 && half_width > range.tolerance) {
      finding.blame(Mistake::invalid_subgradient,
                    fmt::format("not a valid subgradient: at this kink it must lie between {:.4g} and {:.4g}",
                                range.low, range.high));
    }
    result_.findings.push_back(std::move(finding));
  }

  const Subject& tested_;
  const Centre& centre_;
  const Subject& exact_;
  const Trial& trial_;
  const Claims& truth_;
  std::uint64_t seed_;
  std::vector<double> sizes_;
  std::vector<Steps> steps_;
  int hearings_left_ = model::singular_hearings;
  Assessment result_;
};

}  // namespace

Assessment judge_kinks(const Subject& tested, const Centre& centre, const Trial& trial, const Claims& truth,
                       std::vector<Field>& fields, std::uint64_t seed) {
  const auto size_at = [&](int place, Index i) {
    return std::abs(tested.input(place).floats()[fields[place].rows.entry(i)]);
  };
  std::set<double> kinked;
  for (int place = 0; place < tested.places(); ++place) {
    for (Index i = 0; i < fields[place].size(); ++i) {
      if (fields[place].noise.is_on_kink[i] && !std::isnan(size_at(place, i)))
        kinked.insert(size_at(place, i));
    }
  }
  if (kinked.empty()) return {};
  KinkJudge judge(tested, centre, trial, truth, seed);
  std::vector<Term> suspects;
  bool is_right_elsewhere = true;
  for (int place = 0; place < tested.places(); ++place) {
    Field& field = fields[place];
    for (Index i = 0; i < field.size(); ++i) {
      const Term term{place, field.rows.entry(i)};
      const bool is_off = !(std::abs(field.error(i)) <= field.bound(i));
      // In a wide tie, the samples seldom let a given element win.
      if (is_off && !std::isnan(size_at(place, i)) && kinked.contains(size_at(place, i)))
        field.noise.is_on_kink[i] = true;
      if (field.fits(i) && field.noise.is_on_kink[i] && judge.differs(term)) suspects.push_back(term);
      is_right_elsewhere = is_right_elsewhere && !(field.is_judged(i) && is_off);
    }
  }
  return suspects.empty() ? Assessment() : judge.rule(suspects, is_right_elsewhere);
}

}  // namespace gradcheck
