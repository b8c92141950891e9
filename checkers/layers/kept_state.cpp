// What a forward pass keeps for the backward pass must outlast another backward pass, and another call.
#include "checkers/function/on_target.h"
#include "checkers/layers/variations.h"

namespace gradcheck {

Assessment check_twice(CaseCheck& check) {
  const auto is_input = [](const std::string& name) { return name != "dy"; };
  if (std::ranges::any_of(check.checked.overwrites, is_input) || !can_run(check, Way::twice)) return {};
  const Subject variant = called_with(*check.subject, [](Request& request) { request.manner.twice = true; });
  return under(Way::twice, "the backward pass runs a second time on the same graph", [&] {
    const Claims again = std::move(variant.gradients_near({Point()}, check.base.weights)[0]);
    if (again.empty())
      return Assessment{.notes = {"twice was not run: a second backward pass on the same graph throws"}};
    if (!find_difference(variant, again, check.base.claims)) return Assessment();
    return follow_lead(check, variant, {check.base.weights, again});
  });
}

Assessment check_interleaved(CaseCheck& check) {
  if (!can_run(check, Way::interleaved)) return {};
  const std::optional<Point> companion = find_companion(*check.subject, check.seed);
  if (!companion) return {.notes = {"interleaved was not run: the op takes no second point near the first"}};
  Assessment result;
  for (const bool first : {false, true}) {
    const Subject variant = called_with(*check.subject, [&](Request& request) {
      request.manner.companion = companion;
      request.manner.companion_first = first;
    });
    if (!result.ends_the_check()) {
      result.absorb(
          under(Way::interleaved,
                "two forward passes come before their backward passes, as if the calls shared memory",
                [&] { return verify_if_different(check, variant, check.base); }));
    }
  }
  return result;
}

}  // namespace gradcheck
