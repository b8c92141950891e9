#include "fuzz/audit/conventions.h"

#include "checkers/function/claim.h"
#include "checkers/function/mishap.h"
#include "checkers/function/session.h"

namespace gradcheck {
namespace {

bool draws_random_numbers(Case tried, Target& target, const CheckOptions& options) {
  if (adapt_to_target(tried, target.info())) return false;
  Session session(target, options);
  bool is_random = false;
  attempt([&] {
    is_random = session.run(tried, {.queries = {Query()}, .inspects = true})[0].is_random;
    return Assessment();
  });
  return is_random;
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
  if (finding.kind == FindingKind::wrong_gradient && !outcome.has_gradient && !failed.has_reference() &&
      draws_random_numbers(failed, target, options))
    return "it draws a random sample, and gives that no gradient";
  return "";
}

}  // namespace gradcheck
