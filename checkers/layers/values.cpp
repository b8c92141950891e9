#include "checkers/diagnosis/causes.h"
#include "checkers/layers/layers.h"

namespace gradcheck {
namespace {

Assessment explained(Assessment assessment, const CaseCheck& check, const Subject& subject) {
  for (Finding& finding : assessment.findings) {
    if (check.options.thorough)
      diagnose(finding, subject, check.checked, check.values, random_bits(check.seed, 2));
  }
  return assessment;
}

}  // namespace

Assessment verify_and_explain(CaseCheck& check, const Subject& subject, const Trial& trial) {
  if (std::ranges::none_of(subject.wrt, [&](int input) { return subject.x[input].size() > 0; }))
    return {.resolution = Resolution(),
            .notes = {"the differentiated inputs are empty, so only shapes were verified"}};
  Assessment result = check.values.verify(subject, trial);
  if (check.options.full && result.passed()) result.absorb(check.values.verify_every_entry(subject, trial));
  return explained(std::move(result), check, subject);
}

Assessment check_values(CaseCheck& check) {
  const Subject& subject = *check.subject;
  // The user's dy may be all ones, or hold zeros. It can show a fault, but not rule one out.
  Assessment result =
      check.given ? explained(check.values.verify(subject, *check.given), check, subject) : Assessment();
  if (result.findings.empty()) result = verify_and_explain(check, subject, check.base);
  result.absorb(Assessment::of(check.unrepeatable));
  return result;
}

}  // namespace gradcheck
