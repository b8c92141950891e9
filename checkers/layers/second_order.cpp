#include "checkers/function/lifted.h"
#include "checkers/layers/layers.h"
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
  check.values.turn_to(second, std::move(kinks));
  result.absorb(
      verify_and_explain(check, second, second.trial(second.random_weights(random_bits(check.seed, 3)))));
  return result;
}

}  // namespace gradcheck
