#include "checkers/function/on_target.h"
#include "checkers/layers/variations.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

Assessment check_without(CaseCheck& check, int output) {
  const Subject& subject = *check.subject;
  const Subject variant =
      called_with(subject, [output](Request& request) { request.manner.unused.push_back(output); });
  const Trial trial =
      variant.trial(subject.on_outputs(check.base.weights, [&](int k) { return k != output; }));
  // Held against a dy with no zeros in it, for which no short cut can apply.
  const Claims sum = subject.gradient(check.base.weights + trial.weights);
  return find_difference(subject, check.base.claims + trial.claims, sum) ? follow_lead(check, variant, trial)
                                                                         : Assessment();
}

}  // namespace

Assessment check_unused(CaseCheck& check) {
  std::vector<int> outputs = check.subject->float_outputs();
  Assessment result;
  if (check.skips(Way::unused) || outputs.size() < 2) return result;
  if (outputs.size() > model::unused_outputs) {
    outputs.erase(outputs.begin() + model::unused_outputs / 2, outputs.end() - model::unused_outputs / 2);
    result.add_note(fmt::format("only the first and the last {} outputs were left unused in turn",
                                model::unused_outputs / 2));
  }
  for (const int output : outputs) {
    if (!result.ends_the_check())
      result.absorb(under(Way::unused, fmt::format("output {} is unused", output),
                          [&] { return check_without(check, output); }));
  }
  return result;
}

}  // namespace gradcheck
