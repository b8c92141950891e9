#include "checkers/layers/variations.h"

namespace gradcheck {

std::vector<std::vector<int>> subsets_of(const Subject& subject) {
  const int count = subject.places();
  if (count < 2 || !subject.info().sees_wrt) return {};
  // Each input alone, then all but each input.
  const int rounds =
      count > 2 && count <= model::inputs_left_out ? 2 * count : std::min(count, model::lone_inputs);
  std::vector<std::vector<int>> subsets(rounds);
  for (int round = 0; round < rounds; ++round) {
    for (int place = 0; place < count; ++place) {
      if ((place == round % count) == (round < count)) subsets[round].push_back(place);
    }
  }
  return subsets;
}

Assessment check_subsets(CaseCheck& check) {
  const Subject& subject = *check.subject;
  Assessment result;
  for (const std::vector<int>& places : subsets_of(subject)) {
    if (result.ends_the_check()) break;
    Subject variant = subject;
    variant.wrt.clear();
    Trial expected{check.base.weights, {}};
    std::string asked;
    for (const int place : places) {
      variant.wrt.push_back(subject.wrt[place]);
      expected.claims.push_back(check.base.claims[place]);
      asked += (asked.empty() ? "" : " and ") + subject.names[subject.wrt[place]];
    }
    Assessment found = under({}, fmt::format("only that of {} is wanted", asked),
                             [&] { return verify_if_different(check, variant, expected); });
    for (Finding& finding : found.findings) {
      finding.diagnosis = fmt::format(
          "right only when every input asks for a gradient; wrong when that of {} alone is wanted", asked);
    }
    result.absorb(std::move(found));
  }
  return result;
}

}  // namespace gradcheck
