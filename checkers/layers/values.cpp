#include <fmt/ranges.h>

#include "checkers/diagnosis/causes.h"
#include "checkers/layers/layers.h"

namespace gradcheck {
namespace {

/// Zeros for a whole output may be meant, as with JAX's stop_gradient.
void advise_on_silent_output(Finding& finding, const Subject& subject) {
  const std::vector<int> floats = subject.float_outputs();
  if (floats.size() < 2 || floats.size() > model::unused_outputs) return;
  std::vector<std::string> dys(subject.outputs.size(), "null");
  std::vector<int> silent;
  for (const int output : floats) {
    const Tensor weights = subject.on_outputs(subject.random_weights(0), [&](int k) { return k == output; });
    if (std::ranges::all_of(subject.gradient(weights), &Claim::is_zero)) {
      silent.push_back(output);
    } else {
      dys[output] = fmt::format(R"({{"shape": {}}})", subject.outputs[output].shape());
    }
  }
  if (silent.empty() || silent.size() == floats.size()) return;
  finding.add_advice(fmt::format(
      R"(the gradient through output {} is all zeros; if that is on purpose, leave it out with "dys": [{}])",
      fmt::join(silent, ", "), fmt::join(dys, ", ")));
}

/// Names the spec key that would silence the finding, if what it shows is meant.
void advise(Finding& finding, const Case& checked, const Subject& subject) {
  if (finding.kind != FindingKind::wrong_gradient || !finding.entry || !subject.info().runs_users_op(checked))
    return;
  if (finding.order == 1 && !checked.has_reference()) advise_on_silent_output(finding, subject);
  if (!finding.share || !(*finding.share < model::solver_share)) return;
  // Other entries may be further off than the one that was found.
  const double admitting = std::pow(10, std::ceil(std::log10(model::conviction_margin * *finding.share)));
  finding.add_advice(fmt::format(
      R"(the error is {:.1e} of the gradient's largest entry; a backward pass that is approximate on purpose can have "tolerance": {:g}, and a forward pass that stops early an "accuracy")",
      *finding.share, admitting));
}

Assessment explained(Assessment assessment, const CaseCheck& check, const Subject& subject) {
  check.session.has_open_mismatch = false;
  for (Finding& finding : assessment.findings) {
    if (!check.options.thorough) break;
    // After a mishap, the finding stands without a cause.
    attempt([&] {
      if (!check.values.has_named_oracle()) advise(finding, check.checked, subject);
      diagnose(finding, check.values.as_measured(subject), check.checked, check.values,
               &finding == assessment.findings.data(), random_bits(check.seed, 2));
      if (finding.mistake == Mistake::straight_through && check.checked.surrogate_op.empty())
        finding.add_advice(
            R"(if the gradient is meant to pass, name "identity" or a smooth function in the spec's "surrogate")");
      return Assessment();
    });
  }
  return assessment;
}

}  // namespace

Assessment verify_and_explain(CaseCheck& check, const Subject& subject, const Trial& trial) {
  if (std::ranges::none_of(subject.wrt, [&](int input) { return subject.x[input].size() > 0; }))
    return {.resolution = Resolution(),
            .notes = {"the differentiated inputs are empty, so only shapes were verified"}};
  Assessment result = check.values.verify(subject, trial, true);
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
  check.subject = check.values.as_measured(subject);
  if (const double tolerance = check.checked.tolerance; tolerance > 0 && result.passed())
    result.add_note(
        fmt::format("the tolerance admits errors of up to {:g} of a gradient's largest entry", tolerance));
  return result;
}

}  // namespace gradcheck
