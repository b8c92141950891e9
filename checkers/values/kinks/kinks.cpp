#include "checkers/values/kinks/kinks.h"

namespace gradcheck {
namespace {

Direction through_everything(const Differencer& differencer, std::uint64_t seed) {
  Direction direction;
  for (int place = 0; place < differencer.subject.places(); ++place) {
    const std::span<const double> x = differencer.subject.input(place).floats();
    const Elements finite = Elements(std::ssize(x)).where([&](Index i) { return std::isfinite(x[i]); });
    if (finite.size() > 0)
      direction.push_back(differencer.random_move(place, finite, random_bits(seed, place)));
  }
  return direction;
}

Direction through(const Differencer& differencer, const std::vector<Term>& terms, std::uint64_t seed) {
  std::vector<std::vector<Index>> elements(differencer.subject.places());
  for (const Term& term : terms) {
    if (std::isfinite(differencer.subject.input(term.tensor).floats()[term.index]))
      elements[term.tensor].push_back(term.index);
  }
  Direction direction;
  for (int place = 0; place < std::ssize(elements); ++place) {
    if (!elements[place].empty())
      direction.push_back(
          differencer.random_move(place, Elements(std::move(elements[place])), random_bits(seed, place)));
  }
  return direction;
}

std::vector<Claims> on_both_sides(const Differencer& differencer, const Trial& base,
                                  const Direction& direction) {
  const double h = differencer.finest_step(direction);
  return differencer.subject.gradients_near(
      {point_along(differencer.subject, direction, h), point_along(differencer.subject, direction, -h)},
      base.weights);
}

bool has_equal_elements(const Subject& subject) {
  std::vector<double> values;
  for (int place = 0; place < subject.places(); ++place) {
    std::ranges::copy_if(subject.input(place).floats(), std::back_inserter(values),
                         [](double v) { return std::isfinite(v); });
  }
  std::sort(values.begin(), values.end());
  return std::adjacent_find(values.begin(), values.end()) != values.end();
}

/// How much a smooth entry may drift over the finest step.
std::vector<double> drifts(const Differencer& differencer, const Trial& base, double h) {
  std::vector<double> result;
  for (const Claim& claim : base.claims) {
    const double size =
        std::max(magnitudes_of(claim.stored()).mean, differencer.subject.terms_of(claim.size()));
    result.push_back(model::smooth_drift * (h + differencer.tuning.eps) * (size > 0 ? size : 1));
  }
  return result;
}

}  // namespace

Elements clear_of_kinks(const Differencer& differencer, const Trial& base, const Move& move, double h) {
  const Subject& subject = differencer.subject;
  const std::vector<Claims> sides = subject.gradients_near(
      {point_along(subject, {move}, h), point_along(subject, {move}, -h)}, base.weights);
  const double drift = drifts(differencer, base, h)[move.place];
  return move.elements.where([&](Index i) {
    const double here = base.claims[move.place].at(i);
    return std::ranges::all_of(sides, [&](const Claims& side) {
      return side.empty() ||
             std::abs(side[move.place].at(i) - here) <= drift + model::smooth_drift * h * std::abs(here);
    });
  });
}

std::vector<Term> find_kinks(const Differencer& differencer, const Trial& base, std::uint64_t seed) {
  const Subject& subject = differencer.subject;
  std::vector<Term> kinks;
  // In a tie, one direction and its opposite can both leave the gradient as it is, as for a median.
  // Once there are kinks, more rounds also find those that need other elements to move the right way.
  const int rounds_if_none =
      subject.size() <= chunk_elements && has_equal_elements(subject) ? model::kink_rounds_with_ties : 1;
  for (int round = 0; round < (kinks.empty() ? rounds_if_none : model::kink_rounds); ++round) {
    const Direction direction = through_everything(differencer, random_bits(seed, round));
    const std::vector<double> drift = drifts(differencer, base, differencer.finest_step(direction));
    for (const Claims& nearby : on_both_sides(differencer, base, direction)) {
      for (int place = 0; place < std::ssize(nearby); ++place) {
        const bool aligned = nearby[place].stores_same_entries(base.claims[place]);
        for (Index k = 0; k < (aligned ? std::ssize(nearby[place].stored()) : nearby[place].size()); ++k) {
          const Index i = aligned ? nearby[place].index_of_stored(k) : k;
          const double here = base.claims[place].at(i);
          const double there = nearby[place].at(i);
          if (std::abs(here - there) > model::kink_share * (std::abs(here) + std::abs(there)) + drift[place])
            kinks.push_back({place, i});
        }
      }
    }
  }
  return with_equal_elements(subject, kinks);
}

KinkReport examine_kinks(Differencer& differencer, const Trial& base, const std::vector<Term>& kinks,
                         std::uint64_t seed) {
  const Subject& subject = differencer.subject;
  const Tuning& tuning = differencer.tuning;
  // A gradient jumps along the normal of its kink, so these elements alone suffice to cross it.
  const Direction direction = subject.size() > model::dear_case ? through(differencer, kinks, seed)
                                                                : through_everything(differencer, seed);
  const double h = differencer.finest_step(direction);
  const std::vector<double> drift = drifts(differencer, base, h);
  const Sampler sampler{
      [&](std::vector<Point> points) { return subject.gradients_near(std::move(points), base.weights); },
      [h](double value) { return h * scale_of(value); },
      [&](const Term& term) {
        return tuning.bias * std::abs(base.claims[term.tensor].at(term.index)) + drift[term.tensor];
      }};
  KinkReport report{survey_neighbourhood(subject, base.claims, kinks, sampler, seed), 0.0};

  const std::vector<Claims> sides = on_both_sides(differencer, base, direction);
  const double unit = std::ranges::max(drift) / (model::smooth_drift * (h + tuning.eps));
  for (std::size_t side = 0; side < sides.size(); ++side) {
    if (sides[side].empty()) return {std::move(report.survey), std::nullopt, report.jumps};
    const Slopes slopes = differencer.one_sided(direction, side == 0 ? 1 : -1);
    report.jumps = report.jumps || slopes.jumps;
    const Estimate measured = weigh(slopes, base.weights);
    const Projection claimed = project(subject, sides[side], direction, unit);
    const double size = unit * std::sqrt(claimed.squares) + measured.size;
    const double bound = measured.bound() + (tuning.glance_bias + model::smooth_drift * h) * (size + unit);
    if (!(std::abs(claimed.sum - measured.value) <= bound && bound <= tuning.coarsest * (size + unit)))
      return {std::move(report.survey), std::nullopt, report.jumps};
    report.verified_to = std::max(*report.verified_to, bound);
  }
  return report;
}

KinkReport examine_input(const Subject& subject, const Trial& base, int place, std::uint64_t seed) {
  Subject alone = subject;
  alone.wrt = {subject.wrt[place]};
  Differencer differencer(alone);
  const Trial own{base.weights, {base.claims[place]}};
  const std::vector<Term> kinks = find_kinks(differencer, own, seed);
  KinkReport report = kinks.empty() ? KinkReport() : examine_kinks(differencer, own, kinks, seed);
  for (Survey::Sum& entry : report.survey.entries) entry.terms[0].tensor = place;
  return report;
}

}  // namespace gradcheck
