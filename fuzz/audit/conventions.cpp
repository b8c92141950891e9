#include "fuzz/audit/conventions.h"

#include "checkers/case/generator.h"
#include "checkers/check.h"
#include "checkers/function/claim.h"
#include "checkers/function/mishap.h"
#include "checkers/function/on_target.h"
#include "checkers/function/session.h"
#include "checkers/values/kinks/singularity.h"

namespace gradcheck {
namespace {

/// False after a mishap.
bool holds_on_target(Case tried, Target& target, const CheckOptions& options,
                     const std::function<bool(const Subject&)>& question) {
  if (adapt_to_target(tried, target.info())) return false;
  Session session(target, options);
  bool holds = false;
  attempt([&] {
    const DType accuracy = session.load(tried).accuracy;
    holds = question(on_target(session, tried, accuracy));
    return Assessment();
  });
  return holds;
}

bool comes_of_conditioning(Case failed, const Mismatch& entry, Target& target, const CheckOptions& options) {
  const DType precision = failed.precision();
  if (precision > DType::float32 || !(std::abs(entry.got - entry.expected) <
                                      model::conditioning_share(precision) * std::abs(entry.expected)))
    return false;
  if (precision == DType::float64) return true;
  convert_floats(failed, DType::float64);
  const Outcome wide = check(failed, target, options);
  return wide.verdict == Verdict::pass && wide.dtype == name_of(DType::float64);
}

}  // namespace

std::string convention_behind(const Case& failed, const Outcome& outcome, Target& target,
                              const CheckOptions& options) {
  const Finding& finding = outcome.findings[0];
  if (finding.kind == FindingKind::non_finite_gradient && finding.mistake == Mistake::invalid_subgradient)
    return "its gradient is not finite at a kink, where there is no derivative";
  const auto is_infinite = [](const Tensor& x) {
    return x.is_float() && !magnitudes_of(x.floats()).all_finite;
  };
  if (finding.kind == FindingKind::non_finite_gradient && std::ranges::any_of(failed.inputs, is_infinite))
    return "its gradient is not finite at an infinite input, where there is no derivative";
  if (finding.kind != FindingKind::wrong_gradient || failed.has_reference()) return "";
  if (!outcome.has_gradient && holds_on_target(failed, target, options, draws_random_numbers))
    return "it draws a random sample, and gives that no gradient";
  if (!finding.entry) return "";
  if (comes_of_conditioning(failed, *finding.entry, target, options))
    return "its gradient is slightly off at inputs where rounding is magnified";
  const auto is_cornered = [&](const Subject& subject) { return has_a_corner(subject, options.seed); };
  if (!finding.mistake && finding.order == 1 && holds_on_target(failed, target, options, is_cornered))
    return "it has no derivative here, although it has a slope along each element";
  return "";
}

}  // namespace gradcheck
