#include "checkers/step/culprits.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace gradcheck::step {
namespace {

/// As a share of the gradient, or of the true one where that is larger.
double error_share(const Point& point, const Slope& slope) {
  double weight = 0;
  for (const Move& move : slope.line.moves) weight += point.weight(slope.line.direction, move);
  return slope.gap() / std::max(weight, std::abs(slope.truth));
}

bool stands_out(const Point& point, const Slope& slope, const Slope& whole) {
  double weight = 0;
  for (const Move& move : slope.line.moves)
    weight = std::max(weight, point.weight(slope.line.direction, move));
  return slope.gap() > model::conviction_margin * whole.bound + point.admitted(slope.line) +
                           model::culprit_share * std::min(whole.gap(), weight) / 4;
}

std::array<Slope, 2> halves_of(Point& point, const Slope& slope, const std::vector<Parts>& parameters) {
  std::array<Parts, 2> parts;
  for (std::size_t k = 0; k < parameters.size(); ++k)
    std::ranges::copy(parameters[k], std::back_inserter(parts[k >= parameters.size() / 2 ? 1 : 0]));
  for (Parts& half : parts) std::ranges::sort(half);
  Slope first = point.glance(slope.line.only(parts[0]));
  first.bound = slope.bound;
  const Line rest = slope.line.only(parts[1]);
  return {first, {rest, point.claim(rest), slope.truth - first.truth, slope.bound}};
}

}  // namespace

std::vector<Parts> by_parameter(const Step& step, const Parts& parts) {
  std::vector<Parts> parameters;
  for (const std::size_t part : parts) {
    if (parameters.empty() || step.parts[parameters.back()[0]].name != step.parts[part].name)
      parameters.emplace_back();
    parameters.back().push_back(part);
  }
  return parameters;
}

bool have_one_factor(const Slope& a, const Slope& b) {
  if (a.claimed == 0 || b.claimed == 0) return false;
  const double doubt = a.bound / std::abs(a.claimed) + b.bound / std::abs(b.claimed);
  const double error = std::abs(a.truth / a.claimed - 1);
  return doubt < error / 8 &&
         std::abs(a.truth / a.claimed - b.truth / b.claimed) <= model::same_share * error + doubt;
}

Search find_culprits(Point& point, const Slope& whole) {
  Search search;
  std::vector<Slope> open{whole};
  // What `tolerance` admits in some parameters could hide a fault in another, so there all are looked at.
  const bool is_exhaustive = point.step->tolerance > 0;
  const auto share = [&](const Slope& slope) { return error_share(point, slope); };
  for (int probes = 0; !open.empty();) {
    const Slope slope = std::move(open.back());
    open.pop_back();
    const std::vector<Parts> parameters = by_parameter(*point.step, slope.line.parts());
    if (parameters.size() == 1 ||
        (probes >= model::search_probes && (!is_exhaustive || !search.culprits.empty()))) {
      if (stands_out(point, slope, whole))
        (parameters.size() == 1 ? search.culprits : search.suspects).push_back(slope);
      continue;
    }
    std::array<Slope, 2> halves = halves_of(point, slope, parameters);
    ++probes;
    if (!is_exhaustive && have_one_factor(halves[0], halves[1]) && stands_out(point, slope, whole)) {
      const Slope across = point.glance(point.line(Direction::other_random, slope.line.parts()));
      ++probes;
      if (have_one_factor(slope, across)) {
        search.culprits.push_back(slope);
        continue;
      }
    }
    std::ranges::sort(halves, {}, share);
    for (Slope& half : halves) {
      const bool is_suspect = is_exhaustive ? !point.agrees(half) : stands_out(point, half, whole);
      if (is_suspect) open.push_back(std::move(half));
    }
  }
  if (search.culprits.empty() && search.suspects.empty() && stands_out(point, whole, whole))
    search.suspects.push_back(whole);
  std::ranges::stable_sort(search.culprits, std::greater<>(), share);
  return search;
}

std::vector<int> ranks_at_fault(Point& point, const Slope& culprit, bool may_probe) {
  const Parts parts = culprit.line.parts();
  may_probe = may_probe && parts.size() > 1 && parts.size() <= model::search_probes / 2;
  std::set<int> all;
  std::set<int> wrong;
  for (const std::size_t part : parts) {
    const std::vector<int>& ranks = point.step->parts[part].ranks;
    all.insert(ranks.begin(), ranks.end());
    if (may_probe && stands_out(point, point.glance(culprit.line.only({part})), culprit))
      wrong.insert(ranks.begin(), ranks.end());
  }
  const std::set<int>& named = wrong.empty() ? all : wrong;
  return {named.begin(), named.end()};
}

}  // namespace gradcheck::step
