#include "checkers/step/rounding.h"

#include <fmt/format.h>

#include <cmath>

namespace gradcheck::step {
namespace {

Finding narrow_fault(const Point& point, std::size_t part, double explained) {
  const std::string_view dtype = name_of(point.step->precision);
  const double error = point.most(part, &Sums::error);
  Finding finding{.input = point.step->parts[part].name};
  finding.share = error / std::max(error, point.most(part, &Sums::norm));
  finding.message = fmt::format(
      "it is off by {:.0f}% of the gradient that the same step gives in float64, which rounding does not "
      "explain",
      100 * *finding.share);
  for (const Sums& copy : point.survey.copies[part]) {
    if (point.step->ranks > 0 && copy.error > explained) finding.ranks.push_back(copy.rank);
  }
  if (std::ranges::any_of(point.survey.copies[part], &Sums::is_plain_zero)) {
    finding.blame(Mistake::narrow_range,
                  fmt::format("the gradient underflows to zero in {}; scale the loss", dtype));
  } else {
    finding.blame(Mistake::circumstance, fmt::format("the gradient is wrong only in {}", dtype));
  }
  return finding;
}

}  // namespace

Assessment compare_with_wide(const Point& point) {
  Step& step = *point.step;
  const std::size_t kind = step.precision > DType::float32 ? 1 : 0;
  const std::string_view dtype = name_of(step.precision);
  const auto share = [&](std::size_t part) {
    return point.most(part, &Sums::error) / point.most(part, &Sums::norm);
  };
  Assessment result;
  Parts open;
  std::optional<std::size_t> worst;
  double error = 0;
  double whole = 0;
  for (std::size_t part = 0; part < step.parts.size(); ++part) {
    const double lost = point.unit(part) * point.most(part, &Sums::error);
    if (lost > model::negligible_roundings * epsilon(step.precision) * point.largest_sensitivity &&
        share(part) > model::gross_rounding[kind])
      open.push_back(part);
    if (!point.is_faint(part) && (!worst || share(part) > share(*worst))) worst = part;
    error = std::hypot(error, lost);
    whole = std::hypot(whole, point.sensitivity(part));
  }
  if (worst) result.limit_resolution({share(*worst)});
  if (worst && share(*worst) > model::gross_rounding[kind]) {
    result.add_note(fmt::format("rounding in {} moves the gradient of {} by {:.0f}%", dtype,
                                step.parts[*worst].name, 100 * share(*worst)));
  }

  std::vector<double> explained(step.parts.size());
  double of_roots = model::loss_roundings * epsilon(step.precision) * std::abs(point.survey.roots);
  for (int round = 0; round < model::rounding_runs && !open.empty(); ++round) {
    const Disturbance disturbed = step.disturb(round);
    of_roots = std::max(of_roots, model::rounding_margin * std::abs(disturbed.roots - step.plain_roots));
    for (const std::size_t part : open)
      explained[part] = std::max(explained[part], model::rounding_margin * disturbed.changes[part]);
    std::erase_if(open, [&](std::size_t part) { return point.most(part, &Sums::error) <= explained[part]; });
  }
  if (!open.empty() && std::abs(point.survey.roots - step.plain_roots) > of_roots) {
    result.add_doubt(
        fmt::format("the step is right in float64, but its loss there is {:.6g} and in {} it is {:.6g}, so "
                    "the one gradient "
                    "cannot vouch for the other",
                    point.survey.roots, dtype, step.plain_roots));
  } else if (!open.empty()) {
    result = {};
    for (const std::size_t part : open) {
      if (result.findings.empty() || result.findings.back().input != step.parts[part].name)
        result.findings.push_back(narrow_fault(point, part, explained[part]));
    }
  } else if (error > model::swamped_share * whole) {
    result.add_doubt(
        fmt::format("the step is right in float64, but rounding in {} moves its gradient by {:.0f}%", dtype,
                    100 * error / whole));
  }
  return result;
}

}  // namespace gradcheck::step
