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

Assessment verify_if_different(CaseCheck& check, const Subject& variant, const Trial& expected) {
  const Trial trial = variant.trial(expected.weights);
  return find_difference(variant, trial.claims, expected.claims) ? check.values.verify(variant, trial)
                                                                 : Assessment();
}

Assessment under(const std::string& circumstance, const std::function<Assessment()>& work) {
  Assessment result = attempt(work);
  for (Finding& finding : result.findings) finding.blame(Mistake::circumstance, circumstance);
  result.unsupported.clear();
  result.resolution.reset();
  return result;
}

}  // namespace gradcheck
