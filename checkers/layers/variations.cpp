#include "checkers/layers/variations.h"

namespace gradcheck {

std::optional<Term> find_difference(const Subject& subject, const Claims& a, const Claims& b, double scale) {
  const DType precision = subject.precision();
  const double floor = model::rerun_absolute_roundings(precision) * epsilon(precision) *
                           std::min(1.0, subject.y_sizes.largest) +
                       model::flushed_normals * smallest_normal(precision) / std::min(1.0, std::abs(scale));
  for (int place = 0; place < std::ssize(a); ++place) {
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

Claims operator+(const Claims& a, const Claims& b) {
  Claims sums;
  for (std::size_t place = 0; place < a.size(); ++place) sums.push_back(a[place] + b[place]);
  return sums;
}

bool can_run(CaseCheck& check, Way way) {
  const TargetInfo& info = check.session.info();
  // The op library keeps no state, and does not look at where a tensor lies.
  if (check.skips(way) || info.is_reference) return false;
  if (!info.ways.contains(way)) check.not_run.insert(way);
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

}  // namespace gradcheck
