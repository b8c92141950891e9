#include "checkers/function/lifted.h"
#include "checkers/function/on_target.h"
#include "checkers/layers/layers.h"
#include "checkers/layers/variations.h"
#include "checkers/values/kinks/kinks.h"

namespace gradcheck {

Assessment check_second_order(CaseCheck& check) {
  if (std::max(check.options.order, check.checked.order) < 2) return {};
  const TargetInfo& info = check.session.info();
  if (info.order < 2) {
    return {.unsupported = fmt::format("{} has no second-order gradients; the first order {}", info.name,
                                       check.so_far.passed() ? "passes" : "is inconclusive")};
  }
  if (!check.so_far.passed()) return {};
  const Subject& exact = check.values.most_exact(*check.subject);
  std::vector<Term> kinks = find_kinks(Differencer(exact), exact.trial(check.base.weights), check.seed);
  Assessment result;
  if (!kinks.empty())
    result.add_note(
        fmt::format("{} elements are at a kink or tie and have no second derivative", kinks.size()));
  const Subject second = lifted(*check.subject, check.base.weights);
  check.values.turn_to_second_order(second, std::move(kinks));
  const Trial trial = second.trial(second.random_weights(random_bits(check.seed, 3)));
  result.absorb(verify_and_explain(check, second, trial));
  // The op library's forward mode is its reverse mode, transposed.
  if (!check.ways_run.contains(Way::forward) || info.is_reference) return result;
  for (const Around around : {Around::gradient, Around::op}) {
    if (!result.passed()) break;
    const Subject mixed = called_with(second, [around](Request& request) {
      if (request.mode == Mode::pullback) request.manner.transform = {Way::forward, around};
    });
    result.absorb(under_optional(
        check, Way::forward,
        around == Around::op ? "reverse mode runs over forward mode" : "forward mode runs over reverse mode",
        around == Around::gradient, [&] { return verify_if_different(check, mixed, trial); }));
  }
  return result;
}

}  // namespace gradcheck
