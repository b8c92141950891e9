#include "tool/cpp/second_opinion.h"

#include <cmath>

#include "tool/cpp/numbers.h"

namespace gradcheck::inline cpp::detail {

SecondOpinion::SecondOpinion(Callee& callee, const Scales& scales)
    : callee_(callee), precision_(callee.precision()) {
  const Scales longest = longest_scales(callee);
  const auto steps = [](std::vector<double> units, double share) {
    for (double& unit : units) unit *= share;
    return units;
  };
  for (const std::uint64_t seed : {1, 2, 3}) {
    // The function's own noise near a branch can have shortened the units.
    const Scales& chosen = seed == 1 ? scales : longest;
    nearby_.push_back(
        {chosen.nearby(callee, seed), steps(chosen.of_columns, model::glance_step(precision_))});
  }
  for (const double share : {1.0, 0.5})
    here_.push_back({callee.x, steps(longest.of_columns, share * numbers::survey_step(precision_))});
}

SecondOpinion::Slope SecondOpinion::slope_at(Place& place, Index row, Index column) {
  const auto [found, is_new] = place.measured.try_emplace(column, callee_.rows(), Slope{std::nan(""), 0});
  std::vector<Slope>& slopes = found->second;
  if (!is_new) return slopes[row];
  std::array<std::vector<double>, 2> ends{place.point, place.point};
  for (const int side : {0, 1})
    ends[side][column] = round_to(place.point[column] + (1 - 2 * side) * place.steps[column], precision_);
  const double distance = ends[0][column] - ends[1][column];
  const auto up = callee_.values_near(ends[0]);
  const auto down = callee_.values_near(ends[1]);
  for (Index j = 0; j < callee_.rows() && up && down; ++j)
    slopes[j] = {((*up)[j] - (*down)[j]) / distance,
                 model::noise_margin * epsilon(precision_) * std::abs((*up)[j]) / distance};
  return slopes[row];
}

double SecondOpinion::claim_at(Place& place, Index row, Index column) {
  if (!place.claimed) {
    place.claimed.emplace();
    for (const Partial& partial : callee_.linearise_near(place.point).value_or(Linearisation()).partials)
      (*place.claimed)[{partial.row, partial.column}] += partial.value;
  }
  return (*place.claimed)[{row, column}];
}

bool SecondOpinion::is_right_nearby(Index row, Index column, double gap) {
  return std::ranges::any_of(nearby_, [&](Place& place) {
    const Slope slope = slope_at(place, row, column);
    const bool has_grown = gap * numbers::sway_step <= model::bias(precision_) * std::abs(slope.value);
    return std::abs(claim_at(place, row, column) - slope.value) + slope.rounding <=
           std::max(gap * numbers::gone_share,
                    has_grown ? numbers::right_share(precision_) * std::abs(slope.value) : 0);
  });
}

bool SecondOpinion::is_right_at_long_steps(Index row, Index column, double got, double gap) {
  const Slope far = slope_at(here_[0], row, column);
  const Slope close = slope_at(here_[1], row, column);
  return std::abs(got - (4 * close.value - far.value) / 3) + close.rounding <= gap * numbers::gone_share;
}

}  // namespace gradcheck::inline cpp::detail
