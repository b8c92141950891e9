#include "checkers/layers/variations.h"

namespace gradcheck {
namespace {

/// The case, with the input `kept` passed wherever `dropped` was.
Case with_alias(Case aliased, int kept, int dropped) {
  for (Node& node : aliased.nodes) {
    for (Node::Argument& argument : node.arguments)
      argument.slot = argument.slot == dropped ? kept : argument.slot;
  }
  std::erase(aliased.wrt, dropped);
  return aliased;
}

/// Holds one tensor in two places beside two equal copies of it. Nothing if the op does not take the copies.
std::optional<Assessment> check_pair(CaseCheck& check, int kept, int dropped) {
  const Subject& subject = *check.subject;
  const Point copies{{subject.wrt[dropped], {}, subject.input(kept)}};
  const Tensor outputs = subject.forward({copies})[0];
  Claims expected = std::move(subject.gradients_near({copies}, check.base.weights)[0]);
  const auto is_finite = [](const Claim& claim) { return magnitudes_of(claim.stored()).all_finite; };
  if (!magnitudes_of(outputs.floats()).all_finite || expected.empty() ||
      !std::ranges::all_of(expected, is_finite))
    return std::nullopt;
  expected[kept] = expected[kept] + expected[dropped];
  expected.erase(expected.begin() + dropped);

  const auto aliased =
      std::make_shared<const Case>(with_alias(check.checked, subject.wrt[kept], subject.wrt[dropped]));
  const std::string when = fmt::format("{} and {} are one tensor", subject.names[subject.wrt[kept]],
                                       subject.names[subject.wrt[dropped]]);
  Assessment result = under(Way::alias, when, [&] {
    if (check.session.load(*aliased).unsupported) return Assessment();
    if (check.session.run(*aliased, {.queries = {Query()}})[0].failure)
      return Assessment{.notes = {"the forward pass refuses one tensor for two inputs"}};
    Subject variant = subject.twin(check.session, *aliased);
    variant.wrt = aliased->wrt;
    variant.rounding = subject.rounding;
    if (variant.y.size() != subject.y.size()) return Assessment();
    const Trial trial = variant.trial(check.base.weights);
    if (!find_difference(variant, trial.claims, expected)) return Assessment();
    check.session.has_open_mismatch = true;
    return ValueCheck(check.session, *aliased, check.options, check.seed).verify(variant, trial);
  });
  for (Finding& finding : result.findings) finding.witness->variant = aliased;
  check.variants.push_back(aliased);
  return result;
}

}  // namespace

bool can_alias(const CaseCheck& check, int first, int second) {
  const Subject& subject = *check.subject;
  const auto is_intact = [&](int place) {
    const std::string& name = subject.names[subject.wrt[place]];
    return !check.checked.overwrites.contains(name) && !check.session.declared_writes.contains(name);
  };
  const Tensor& a = subject.input(first);
  const Tensor& b = subject.input(second);
  if (a.shape() != b.shape() || a.dtype() != b.dtype() || a.size() == 0) return false;
  const InputTraits of_a = check.checked.traits_of(subject.wrt[first]);
  const InputTraits of_b = check.checked.traits_of(subject.wrt[second]);
  if (of_a.pattern && of_b.pattern ? !of_a.pattern->is_same_as(*of_b.pattern) : of_a.pattern != of_b.pattern)
    return false;
  return of_a.domain == of_b.domain && of_a.is_complex == of_b.is_complex && is_intact(first) &&
         is_intact(second);
}

Assessment check_alias(CaseCheck& check) {
  Assessment result;
  int pairs_left = model::aliased_pairs;
  for (int second = 1; second < check.subject->places() && pairs_left > 0; ++second) {
    for (int first = 0; first < second && pairs_left > 0; ++first) {
      if (!can_alias(check, first, second)) continue;
      if (result.ends_the_check() || !can_run(check, Way::alias)) return result;
      --pairs_left;
      std::optional<Assessment> found = check_pair(check, first, second);
      if (!found) found = check_pair(check, second, first);
      if (found) result.absorb(std::move(*found));
    }
  }
  return result;
}

}  // namespace gradcheck
