// Outputs without a gradient, beside others that have one: a saved mean, a detached metric.
#include <fmt/ranges.h>

#include "checkers/function/without_outputs.h"
#include "checkers/layers/layers.h"

namespace gradcheck {
namespace {

bool may_leave_out(const Case& checked, const Subject& subject) {
  const bool dys_fit = !checked.dys || checked.dys->size() == subject.outputs.size();
  return !checked.has_reference() && !checked.wrt.empty() && subject.float_outputs().size() > 1 && dys_fit;
}

std::vector<int> marked_outputs(const Subject& subject) {
  const std::vector<int> marked =
      subject.function->run({.wrt = subject.wrt, .queries = {Query()}, .inspects = true})[0].constant_outputs;
  std::vector<int> floats = subject.float_outputs();
  std::erase_if(floats, [&](int k) { return std::ranges::count(marked, k) == 0; });
  return floats;
}

std::vector<int> left_out_of(const Case& checked, const Subject& subject, const std::vector<int>& marked) {
  std::vector<int> outputs = subject.float_outputs();
  const std::size_t count = outputs.size();
  std::erase_if(outputs, [&](int k) {
    return checked.dys ? static_cast<bool>((*checked.dys)[k]) : std::ranges::count(marked, k) == 0;
  });
  return outputs.size() < count ? outputs : std::vector<int>();
}

/// The spec asks for the gradient of an output that has none, which is a fault if the output moves.
Assessment check_named(CaseCheck& check, int output) {
  const Subject& subject = *check.subject;
  std::vector<int> others = subject.float_outputs();
  std::erase(others, output);
  const Subject alone = without_outputs(subject, others);
  Assessment result{.findings =
                        check.values.verify(alone, alone.trial(alone.random_weights(check.seed))).findings};
  for (Finding& finding : result.findings) {
    finding.output = output;
    if (finding.kind == FindingKind::missing_gradient)
      finding.message = fmt::format(
          R"(output {} carries no gradient, but "dys" names it; write null there to leave it out)", output);
  }
  return result;
}

}  // namespace

std::vector<int> outputs_left_out(const Case& checked, const Subject& subject) {
  return may_leave_out(checked, subject) ? left_out_of(checked, subject, marked_outputs(subject))
                                         : std::vector<int>();
}

Assessment check_constant_outputs(CaseCheck& check) {
  const Case& checked = check.checked;
  if (!may_leave_out(checked, *check.subject)) return {};
  const std::vector<int> marked = marked_outputs(*check.subject);
  for (const int output : marked) {
    if (!checked.dys || !(*checked.dys)[output]) continue;
    if (Assessment result = check_named(check, output); result.ends_the_check()) return result;
  }
  const std::vector<int> left_out = left_out_of(checked, *check.subject, marked);
  if (left_out.empty()) return {};
  check.subject = without_outputs(*check.subject, left_out);
  return {
      .notes = {fmt::format("not checked, as {}: output {}",
                            checked.dys ? R"("dys" has null there)" : "the framework gives it no gradient",
                            fmt::join(left_out, ", "))}};
}

}  // namespace gradcheck
