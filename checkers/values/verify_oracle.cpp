// The second step of the route: differences show that a gradient is the derivative of its own outputs.
#include "checkers/function/fills.h"
#include "checkers/function/wrong_values.h"
#include "checkers/values/compare/numbers.h"
#include "checkers/values/differences/bisection.h"
#include "checkers/values/differences/solver_error.h"
#include "checkers/values/differences/spot_check.h"
#include "checkers/values/kinks/singularity.h"
#include "checkers/values/value_check.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

/// Restates a finding about the op in a wider dtype as one about the op as it was called. False if that one
/// is right.
bool shows_in(const Subject& subject, Finding& finding) {
  Witness& witness = *finding.witness;
  if (!finding.entry) return false;
  const double got = sum_at(subject.gradient(witness.weights), witness.entries);
  const double rounding = model::entry_deviations * epsilon(subject.precision()) * std::abs(got);
  const double wide_gap = std::abs(finding.entry->got - finding.entry->expected);
  if (std::abs(got - finding.entry->expected) + rounding < wide_gap / model::conviction_margin) return false;
  if (got >= witness.low && got <= witness.high) return true;
  finding.entry->got = got;
  witness.request = wrong_entry(subject, witness.entries, witness.weights, got, 0, 0).witness->request;
  return true;
}

std::string in_brief(const Finding& finding) {
  if (!finding.entry) return finding.message;
  return fmt::format("it gives {:.6g} for d{}{}, but the slope of its outputs is {:.6g}", finding.entry->got,
                     finding.input, finding.entry->index.empty() ? "" : bracketed(finding.entry->index),
                     finding.entry->expected);
}

}  // namespace

/// An oracle need be no finer than the dtype that it `serves`.
Assessment ValueCheck::by_differences(const Subject& subject, const Trial& trial, std::optional<DType> serves,
                                      const std::function<bool()>& gives_way) {
  Assessment result = allowing_for_a_solver(subject, trial, serves, gives_way);
  const bool is_coarse =
      result.resolution &&
      (result.resolution->absolute || result.resolution->value > model::fine_enough(subject.precision()));
  if (result.ends_the_check() || (result.passed() && !is_coarse)) return result;
  const std::optional<Subject> rest = without_fills(subject);
  if (!rest) return result;
  const Trial on_the_rest = rest->trial(rest->on_usable_outputs(trial.weights));
  Assessment finer = allowing_for_a_solver(*rest, on_the_rest, serves, {});
  if (!finer.findings.empty()) return finer;
  // Where a gradient goes through the fills, as under an additive mask, the first verdict is about more.
  if ((!result.passed() || !result.resolution->absolute) &&
      !std::ranges::all_of(subject.gradient(trial.weights - on_the_rest.weights), &Claim::is_zero))
    return result;
  finer.add_note("some outputs are huge and hardly move, and differences leave them out");
  return finer;
}

Assessment ValueCheck::allowing_for_a_solver(const Subject& subject, const Trial& trial,
                                             std::optional<DType> serves,
                                             const std::function<bool()>& gives_way) {
  const auto run = [&](double solver_error) {
    Subject measured = subject;
    measured.rounding.tolerance = std::max(subject.rounding.tolerance, solver_error);
    Differencer differencer(measured);
    if (serves) differencer.tuning.relax_for(*serves);
    return verify_by_differences(differencer, trial, skipped_, seed_, gives_way);
  };
  Assessment result = run(solver_error_);
  if (result.passed() || result.is_final || solver_error_ > 0 || case_.has_reference()) return result;
  const std::optional<SolverError> solver = measure_solver_error(subject, trial, result, seed_);
  if (!solver) return result;
  const std::string seen = fmt::format(
      "the outputs jump by {:.1e} of their size, as where a solver stops early", solver->accuracy);
  if (solver->tolerance <= model::most_measured_tolerance) {
    if (Assessment again = run(solver->tolerance); again.passed()) {
      solver_error_ = solver->tolerance;
      again.add_note(seen + ", and the gradient is right to within what that does");
      return again;
    }
  }
  return {
      .doubt = fmt::format(
          R"({}, which may explain a mismatch of the gradient; tighten the solver, or state the spec's "accuracy")",
          seen)};
}

bool ValueCheck::is_verified(const Subject& exact, const Trial& wide) const {
  if (!exact_ || !verified_.weights || !identical(wide.weights, verified_.weights) ||
      !identical(exact.y, exact_->y))
    return false;
  for (int place = 0; place < exact.places(); ++place) {
    const auto known = std::ranges::find(exact_->wrt, exact.wrt[place]) - exact_->wrt.begin();
    if (known == exact_->places() ||
        find_difference(wide.claims[place], verified_.claims[known], 1, model::float64_disturbance, 0))
      return false;
  }
  return true;
}

ValueCheck::Trust ValueCheck::verify_oracle(const Subject& subject, const Subject& exact, const Trial& wide,
                                            bool may_spot_check) {
  Trust trust;
  if (oracle_->is_trusted()) return trust;
  const bool is_own = oracle_->kin == Kin::own;
  trust.has_gradient = is_own || !std::ranges::all_of(wide.claims, &Claim::is_absent);
  if (!trust.has_gradient) return trust;
  // Where it computes in float32, single elements of a large input are lost in rounding. A named oracle is
  // independent of the op, so a check of the whole will do for it.
  bool is_in_float32 = false;
  const auto takes_another_way = [&] {
    if (!std::exchange(may_spot_check, false) || oracle_->arithmetic() != DType::float32) return false;
    trust.is_spot_checked = !is_own && passes_spot_check(exact, wide, seed_);
    is_in_float32 = is_own && subject.precision() > DType::float32;
    return trust.is_spot_checked || is_in_float32;
  };
  Assessment own;
  if (exact.precision() == DType::float64 || !takes_another_way())
    own = by_differences(exact, wide, subject.precision(), takes_another_way);
  if (is_in_float32) {
    Subject narrower = exact;
    narrower.rounding.precision = DType::float32;
    own = by_differences(narrower, wide, subject.precision());
  }
  if (is_own) excuse_undefined_point(case_, exact, own, seed_);
  session_.has_open_mismatch = false;
  if (trust.is_spot_checked) {
    trust.assessment.add_note(
        fmt::format("{} computes in float32, so differences confirm its gradient only as a whole, to {:g}%",
                    oracle_->title, 100 * model::spot_check_share));
    return trust;
  }
  trust.assessment = {.resolution = own.resolution, .is_final = own.is_final};
  if (is_own) trust.assessment.notes = std::move(own.notes);
  for (Finding& finding : own.findings) {
    if (!is_own || !shows_in(subject, finding)) continue;
    finding.source += " on " + oracle_->title;
    trust.assessment.findings.push_back(finding);
  }
  trust.is_wrong = !own.findings.empty();
  if (trust.is_wrong) {
    trust.has_gradient = false;
    trust.assessment.doubt =
        fmt::format("{} has a wrong gradient itself: {}", oracle_->title, in_brief(own.findings[0]));
    trust.assessment.is_final = true;
  } else if (!own.doubt.empty()) {
    trust.assessment.doubt =
        is_own ? own.doubt
               : fmt::format("the gradient of {} could not be verified: {}", oracle_->title, own.doubt);
  }
  return trust;
}

}  // namespace gradcheck
