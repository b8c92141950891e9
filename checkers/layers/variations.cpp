#include "checkers/layers/variations.h"

#include <algorithm>
#include <cmath>

#include "checkers/function/on_target.h"

namespace gradcheck {

Point companion_of(const Subject& subject, double share, std::uint64_t seed) {
  Point point;
  for (const int input : subject.wrt) {
    const Tensor& x = subject.x[input];
    point.push_back({input, {}, blended(x, share, 1 - model::companion_shrinkage, seed + input)});
  }
  return point;
}

std::optional<Term> find_difference(const Subject& subject, const Claims& a, const Claims& b, double scale) {
  const DType precision = subject.precision();
  const double tiny = smallest_normal(precision) * (precision == DType::float16 ? epsilon(precision) : 1);
  for (int place = 0; place < std::ssize(a); ++place) {
    const double floor = model::rerun_absolute_roundings * epsilon(std::min(precision, DType::float32)) *
                             subject.terms_of(a[place].size()) +
                         model::flushed_normals * tiny / std::min(1.0, std::abs(scale));
    if (const std::optional<Index> index =
            find_difference(a[place], b[place], scale, model::rerun_share(precision), floor))
      return Term{place, *index};
  }
  return std::nullopt;
}

std::optional<Index> find_output_difference(const Subject& subject, const Tensor& outputs) {
  if (identical(outputs, subject.y)) return std::nullopt;
  return find_difference(Claim(outputs, outputs.shape()), Claim(subject.y, subject.y.shape()), 1,
                         model::rerun_share(subject.precision()),
                         model::flushed_normals * smallest_normal(subject.precision()));
}

Finding changed_output(const Subject& subject, const Subject& variant, const Tensor& outputs, Index flat) {
  const Term entry = subject.output_entry(flat);
  const double expected = subject.y.floats()[flat];
  const double bound = model::rerun_share(subject.precision()) * (std::abs(expected) + subject.y_sizes.mean);
  return wrong_output(variant, entry,
                      {subject.outputs[entry.tensor].shape().coordinates(entry.index), outputs.floats()[flat],
                       expected, bound},
                      "the first call");
}

Assessment follow_lead(CaseCheck& check, const Subject& variant, const Trial& trial) {
  check.session.has_open_mismatch = true;
  Assessment result = check.values.verify(variant, trial);
  check.session.has_open_mismatch = false;
  return result;
}

Assessment verify_if_different(CaseCheck& check, const Subject& variant, const Trial& expected) {
  const Trial trial = variant.trial(expected.weights);
  return find_difference(variant, trial.claims, expected.claims) ? follow_lead(check, variant, trial)
                                                                 : Assessment();
}

bool is_gross(const CaseCheck& check, const Tensor& outputs, Index flat) {
  const Subject& subject = *check.subject;
  const double gap = std::abs(outputs.floats()[flat] - subject.y.floats()[flat]);
  if (gap <= std::sqrt(model::rerun_share(subject.precision())) * subject.y_sizes.largest) return false;
  // In a half type, the spread of many roundings would cover any value.
  if (gap > model::gross_output_share * subject.y_sizes.largest && subject.precision() > DType::float32)
    return true;
  for (const Tensor& spread : rounding_spread(check.values.most_exact(subject), {}, subject.precision())) {
    if (flat < spread.size()) return !(gap <= model::layout_spread_margin * spread.floats()[flat]);
    flat -= spread.size();
  }
  return true;
}

bool is_random(const Subject& subject) {
  return subject.function->run({.queries = {Query()}, .inspects = true})[0].is_random;
}

std::vector<Finding> verify_by_itself(CaseCheck& check, const Subject& variant) {
  const Subject own = as_a_function_of_its_own(variant);
  return follow_lead(check, own, own.trial(own.random_weights(check.seed))).findings;
}

std::optional<Point> find_companion(const Subject& subject, std::uint64_t seed) {
  for (const double share : {model::companion_share, 0.0}) {
    Point point = companion_of(subject, share, seed);
    const Magnitudes sizes = magnitudes_of(subject.forward({point})[0].floats());
    if (sizes.all_finite || (!subject.y_sizes.all_finite && sizes.largest > 0)) return point;
  }
  return std::nullopt;
}

Claims operator+(const Claims& a, const Claims& b) {
  Claims sums;
  for (std::size_t place = 0; place < a.size(); ++place) sums.push_back(a[place] + b[place]);
  return sums;
}

bool can_run(CaseCheck& check, Way way) {
  const TargetInfo& info = check.session.info();
  // The op library keeps no state, and does not look at where a tensor lies.
  if (check.skips(way) || (way >= Way::forward ? !check.asks_for(way) : info.is_reference)) return false;
  if (!info.ways.contains(way) && (way < Way::forward || check.insists_on(way))) check.not_run.insert(way);
  return info.ways.contains(way);
}

Assessment under(std::optional<Way> way, const std::string& when, const std::function<Assessment()>& work) {
  Assessment result = attempt(work);
  for (Finding& finding : result.findings) {
    finding.blame(Mistake::circumstance, "right in the plain call, but wrong when " + when);
    finding.way = way;
  }
  if (!result.doubt.empty() && !result.is_final)
    result.doubt = fmt::format("the gradient differs when {}, and then {}", when, result.doubt);
  result.unsupported.clear();
  result.resolution.reset();
  return result;
}

Assessment under_optional(CaseCheck& check, Way way, const std::string& when, bool needs_rule,
                          const std::function<Assessment()>& work) {
  check.session.restart_clock();
  return under(way, when, [&] {
    try {
      Assessment result = work();
      if (needs_rule) check.ways_run.insert(way);
      return result;
    } catch (const CallFailed& mishap) {
      const Failure& failure = mishap.failure;
      const bool lacks_rule = failure.kind == Failure::Kind::no_rule;
      if ((!lacks_rule && failure.kind != Failure::Kind::unsupported) ||
          (lacks_rule && needs_rule && check.insists_on(way)))
        throw;
      constexpr std::size_t readable = 120;
      const std::size_t end = std::min({failure.message.find('\n'), failure.message.find(". "), readable});
      return Assessment{
          .notes = {fmt::format("{} was not run{}: {}", name_of(way), needs_rule ? "" : " where " + when,
                                failure.message.substr(0, end))}};
    }
  });
}

}  // namespace gradcheck
