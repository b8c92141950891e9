#include "checkers/layers/variations.h"

namespace gradcheck {

Assessment check_linearity(CaseCheck& check) {
  if (!check.not_linear) return {};
  Assessment result = under("the backward pass is not linear in dy",
                            [&] { return check.values.verify(*check.subject, *check.not_linear); });
  for (Finding& finding : result.findings) finding.mistake = Mistake::not_linear;
  return result;
}

}  // namespace gradcheck
