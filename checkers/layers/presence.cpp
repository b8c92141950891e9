#include <fmt/ranges.h>

#include "checkers/function/wrong_values.h"
#include "checkers/io/input_error.h"
#include "checkers/layers/variations.h"
#include "checkers/values/kinks/neighbourhood.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

bool is_linear(const Subject& subject, const Trial& base, const Trial& scaled, double scale) {
  const std::optional<Term> entry = find_difference(subject, scaled.claims, base.claims, scale);
  return !entry || !std::isfinite(sum_at(scaled.claims, {*entry}));  // Overflow is no fault.
}

/// `outputs` come from a pass that recorded gradients. That may take another kernel, but training sees its
/// values, and the gradient is checked against those of the plain one.
std::optional<Finding> find_other_recorded_output(const CaseCheck& check, const Tensor& outputs) {
  const Subject& subject = *check.subject;
  const std::optional<Index> flat = find_output_difference(subject, outputs);
  if (!flat || !subject.info().runs_users_op(check.checked) || !is_gross(check, outputs, *flat))
    return std::nullopt;
  const double gap = std::abs(outputs.floats()[*flat] - subject.y.floats()[*flat]);
  if (gap <= std::max(check.checked.accuracy, check.checked.tolerance) * subject.y_sizes.largest)
    return std::nullopt;
  Finding finding = changed_output(subject, subject, outputs, *flat);
  finding.source = "the plain call";
  finding.blame(Mistake::circumstance,
                "the output changes when a gradient is recorded, as if a forward rule did not give the "
                "function's value");
  return finding;
}

/// Atomics add in another order on each run. In a narrow dtype two results can then be far apart, while the
/// oracle takes each for a rounding of the true one.
bool may_be_order_of_sums(const Subject& subject, double gap, std::span<const double> values) {
  return subject.precision() != DType::float64 &&
         std::abs(gap) <= std::sqrt(model::rerun_share(subject.precision())) * magnitudes_of(values).largest;
}

void note_order_of_sums(CaseCheck& check) {
  check.so_far.add_note(
      "results differ between calls by their rounding, as when atomic additions change order");
}

std::optional<Finding> find_unrepeatable_output(CaseCheck& check, const Tensor& outputs) {
  const Subject& subject = *check.subject;
  if (!find_output_difference(subject, outputs)) return std::nullopt;
  const Tensor again = subject.forward({Point()})[0];
  const std::optional<Index> flat = find_output_difference(subject, again);
  if (!flat) return std::nullopt;
  Subject second = subject;
  second.y = again;
  if (may_be_order_of_sums(subject, again.floats()[*flat] - subject.y.floats()[*flat], subject.y.floats()) &&
      check.values.oracle_admits_outputs(subject, second)) {
    note_order_of_sums(check);
    return std::nullopt;
  }
  Finding finding = changed_output(subject, subject, again, *flat);
  finding.kind = FindingKind::nondeterministic;
  finding.message =
      "two forward passes on the same inputs give different outputs; seed any random generator that the op "
      "makes itself";
  return finding;
}

std::optional<Finding> find_unrepeatable_gradient(CaseCheck& check) {
  const Subject& subject = *check.subject;
  const Trial& base = check.base;
  const Claims again = subject.gradient(base.weights);
  const std::optional<Term> entry = find_difference(subject, again, base.claims);
  if (!entry) return std::nullopt;
  const double first = sum_at(base.claims, {*entry});
  if (may_be_order_of_sums(subject, sum_at(again, {*entry}) - first, base.claims[entry->tensor].stored()) &&
      check.values.oracle_admits_outputs(subject, subject)) {
    Assessment both = follow_lead(check, subject, {base.weights, again});
    if (both.findings.empty()) both.absorb(follow_lead(check, subject, base));
    if (both.findings.empty()) {
      check.so_far.absorb(std::move(both));
      note_order_of_sums(check);
      return std::nullopt;
    }
  }
  Finding finding = wrong_entry(subject, {*entry}, base.weights, sum_at(again, {*entry}), first,
                                model::rerun_share(subject.precision()) * std::abs(first));
  finding.kind = FindingKind::nondeterministic;
  finding.message = "two backward passes on the same inputs and dy give different gradients";
  finding.source = "the first call";
  return finding;
}

/// The check also asks for gradients that the user's call does not, and that can change the others.
Assessment check_as_called(CaseCheck& check) {
  const Subject& subject = *check.subject;
  Subject variant = subject;
  variant.wrt.clear();
  Trial expected{check.base.weights, {}};
  std::vector<std::string> others;
  for (int place = 0; place < subject.places(); ++place) {
    const std::string& name = subject.names[subject.wrt[place]];
    if (std::ranges::count(check.session.as_called, name) == 0) {
      others.push_back(name);
      continue;
    }
    variant.wrt.push_back(subject.wrt[place]);
    expected.claims.push_back(check.base.claims[place]);
  }
  if (variant.wrt.empty() || others.empty()) return {};
  const std::string when = fmt::format("{} {} no gradient, as in the call that was made",
                                       fmt::join(others, " and "), others.size() > 1 ? "take" : "takes");
  Assessment result = under({}, when, [&] { return verify_if_different(check, variant, expected); });
  for (Finding& finding : result.findings) finding.diagnosis = "wrong when " + when;
  return result;
}

}  // namespace

Tensor given_weights(const Case& checked, const Subject& subject) {
  try {
    check_dys_fit(*checked.dys, subject.outputs);
  } catch (const InputError& error) {
    throw InputError(error.what(), checked.line, error.key, checked.file);
  }
  return subject.flatten_weights(*checked.dys);
}

Assessment check_given_dy(CaseCheck& check) {
  const Case& checked = check.checked;
  const Subject& subject = *check.subject;
  if (checked.wrt.empty() && !check.session.doubt.empty()) return {.is_final = true};
  if (checked.wrt.empty()) {
    return {
        .doubt =
            R"(no input is differentiated; write float inputs with a decimal point, give them a "dtype", or name them in "wrt")",
        .is_final = true};
  }
  if (std::ranges::none_of(subject.outputs, &Tensor::is_float))
    return {.doubt = "the op has no float output, so it has no gradient to check", .is_final = true};
  if (checked.dys) check.given = subject.trial(given_weights(checked, subject));
  if (checked.numeric) return {};
  Assessment result = check_expected_gradients(check);
  result.add_note(
      R"("numeric" is false: the gradient was compared with expect.grads alone, not with the derivative)");
  result.is_final = true;
  return result;
}

Assessment check_presence(CaseCheck& check) {
  const Subject& subject = *check.subject;
  // Weights near 1 would miss a backward pass that clips dy.
  const double scale = -model::dy_scale_in(subject.precision());
  const Tensor weights = subject.random_weights(check.seed);
  const Tensor large = weights * scale;
  const auto [claims, outputs] = subject.gradients_and_outputs({weights, large});
  check.base = {weights, claims[0]};
  if (Trial scaled{large, claims[1]}; !is_linear(subject, check.base, scaled, scale))
    check.not_linear = std::move(scaled);
  check.unrepeatable = find_unrepeatable_output(check, outputs);
  // A scaled call that agrees has shown already that the backward pass is repeatable.
  if (!check.unrepeatable && check.not_linear) check.unrepeatable = find_unrepeatable_gradient(check);
  if (!check.unrepeatable) {
    std::optional<Finding> finding = find_other_recorded_output(check, outputs);
    return finding ? Assessment::of(std::move(finding)) : check_as_called(check);
  }
  // Without a reference, differences of a function that changes between calls mean nothing.
  return check.values.follows_catalogue() ? Assessment() : Assessment::of(check.unrepeatable);
}

}  // namespace gradcheck
