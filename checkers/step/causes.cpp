#include "checkers/step/causes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

namespace gradcheck::step {
namespace {

bool is_about(double value, double wanted, double scale) {
  return std::abs(value - wanted) <= model::same_share * std::abs(scale);
}

std::string meaning_of(double count, const Step& step) {
  const auto is = [&](int number) { return number > 1 && is_about(count, number, 4 * number); };
  if (is(step.backward_calls) && is(step.ranks))
    return ", which is the number of ranks, and of micro-batches";
  if (is(step.backward_calls)) return ", which is the number of micro-batches";
  if (is(step.ranks)) return ", which is the number of ranks";
  if (is(step.ranks * step.backward_calls))
    return ", which is the number of ranks times that of micro-batches";
  for (int group = 2; group < step.ranks; ++group) {
    if (step.ranks % group == 0 && is(group)) return fmt::format(", as if by a group of {} ranks", group);
  }
  return "";
}

void blame_factor(Finding& finding, double factor, const Step& step) {
  if (is_about(factor, -1, 1)) return finding.blame(Mistake::sign, "the gradient has the wrong sign");
  const double count = std::max(factor, 1 / factor);
  finding.blame(Mistake::constant_factor,
                factor < 0 || count < 1.5
                    ? fmt::format("the gradient is {:.4g} times the true one", factor)
                    : fmt::format("the gradient is {:.4g} times too {}{}", count,
                                  factor > 1 ? "large" : "small", meaning_of(count, step)));
}

/// Holds the gradient to the slopes of what backward() was given.
std::string blame_roots(Point& point, const Slope& whole) {
  const Sides sides = point.step->roots(whole.line.direction, whole.line.moves);
  const std::size_t count = sides.ahead.size();
  if (count == 0 || count != sides.behind.size()) return "";
  double sum = 0;
  for (std::size_t kept = 1; kept <= count; ++kept) {
    sum += (sides.ahead[count - kept] - sides.behind[count - kept]) / 2;
    if (std::abs(sum - whole.claimed) > model::same_share * whole.gap() + whole.bound) continue;
    if (kept < count) {
      return fmt::format(
          "only the last {} of {} micro-batches {} left in .grad, as when zero_grad() is called between them",
          kept, count, kept == 1 ? "is" : "are");
    }
    return count == 1
               ? "this is the right gradient of what backward() was called on, but that is not the loss"
               : fmt::format(
                     "each of the {} micro-batches has the right gradient, but they do not add up to the "
                     "loss, as in a mean of means over unequal counts",
                     count);
  }
  return "";
}

Finding finding_of(const Point& point, const Slope& slope, const Parts& parameter) {
  const auto is_absent = [&](std::size_t part) {
    return std::ranges::all_of(point.survey.copies[part], &Sums::is_absent);
  };
  Finding finding{.input = point.step->parts[parameter[0]].name};
  finding.share = slope.gap() / std::max(std::abs(slope.claimed), std::abs(slope.truth));
  if (std::ranges::all_of(parameter, is_absent)) {
    finding.kind = FindingKind::missing_gradient;
    finding.message = "it moves the loss, and its .grad is None";
  } else if (slope.claimed == 0) {
    finding.blame(Mistake::all_zeros, "it moves the loss, and its gradient is all zeros");
  } else {
    finding.message =
        fmt::format("{}, the loss changes by {:.6g} times what .grad says",
                    slope.line.direction == Direction::along ? "along the gradient" : "in one direction",
                    std::abs(slope.truth) > slope.bound ? slope.truth / slope.claimed : 0);
  }
  return finding;
}

/// The largest entry, if it is a wrong one. Only an entry of a whole parameter has an index to show.
void add_entry(Finding& finding, Point& point, const Parts& parameter) {
  const Part& part = point.step->parts[parameter[0]];
  if (part.key != part.name || point.is_zero(parameter[0]) || point.is_coarse()) return;
  const Slope slope = point.glance(point.line(Direction::largest, parameter));
  const double length = slope.line.moves[0].length;
  if (slope.gap() <= model::conviction_margin * slope.bound + point.admitted(slope.line)) return;
  finding.entry = {point.survey.copies[parameter[0]][0].index, slope.claimed / length, slope.truth / length,
                   (slope.bound + point.admitted(slope.line)) / length};
  finding.source = "finite differences";
  finding.message.clear();
}

}  // namespace

std::string ranks_in_words(const std::vector<int>& ranks) {
  if (ranks.size() == 1) return fmt::format("rank {}", ranks[0]);
  return fmt::format("ranks {} and {}", fmt::join(ranks.begin(), ranks.end() - 1, ", "), ranks.back());
}

std::vector<Finding> explain(Point& point, const Slope& whole, const Search& search) {
  const Step& step = *point.step;
  std::vector<Finding> findings;
  std::optional<std::string> of_roots;
  int probes = 0;
  for (const Slope& culprit : search.culprits.empty() ? search.suspects : search.culprits) {
    const std::vector<Parts> parameters = by_parameter(step, culprit.line.parts());
    const bool is_named = !search.culprits.empty();
    const bool has_factor =
        is_named && culprit.claimed != 0 && std::abs(culprit.truth) > culprit.bound &&
        (parameters.size() > 1 ||
         (probes++ < model::factor_probes &&
          have_one_factor(culprit, point.glance(point.line(Direction::other_random, parameters[0])))));
    if (!has_factor && !of_roots) of_roots = blame_roots(point, whole);
    for (const Parts& parameter : parameters) {
      Finding finding = finding_of(point, culprit, parameter);
      if (has_factor) blame_factor(finding, culprit.claimed / culprit.truth, step);
      if (!has_factor && !of_roots->empty()) finding.blame(Mistake::circumstance, *of_roots);
      if (is_named && findings.empty()) add_entry(finding, point, parameter);
      if (step.ranks > 0) {
        const Slope own{culprit.line.only(parameter), culprit.claimed, culprit.truth, culprit.bound};
        finding.ranks = is_named ? ranks_at_fault(point, own, parameters.size() == 1 && findings.size() < 2)
                                 : ranks_at_fault(point, culprit, false);
      }
      if (!is_named) finding.input.clear();
      findings.push_back(std::move(finding));
      if (!is_named) return findings;
    }
  }
  return findings;
}

Finding explain_disagreement(const Point& point, std::size_t part, const std::optional<Slope>& slope) {
  const Part& held = point.step->parts[part];
  Finding finding{.message = fmt::format("{} disagree on {}", ranks_in_words(held.ranks), held.name),
                  .input = held.name};
  finding.ranks = held.ranks;
  finding.blame(Mistake::circumstance, finding.message + ", so their replicas drift apart");
  if (!slope) return finding;
  const double length = slope->line.moves[0].length;
  const double scale = point.weight(Direction::random, slope->line.moves[0]);
  std::vector<int> wrong;
  for (const Sums& copy : point.survey.copies[part]) {
    if (!is_about(copy.dots[0] * length, slope->truth, scale)) wrong.push_back(copy.rank);
  }
  if (!wrong.empty() && wrong.size() < held.ranks.size()) {
    finding.ranks = wrong;
    finding.blame(Mistake::circumstance,
                  fmt::format("{}, and it is wrong on {} alone", finding.message, ranks_in_words(wrong)));
  } else if (is_about(slope->claimed, slope->truth, scale)) {
    finding.blame(Mistake::not_summed,
                  finding.message + ": the mean of their gradients is right, but nothing averages them");
  } else if (is_about(slope->claimed * held.ranks.size(), slope->truth, scale)) {
    finding.blame(Mistake::not_summed,
                  finding.message + ": the sum of their gradients is right, but nothing adds them up");
  }
  return finding;
}

}  // namespace gradcheck::step
