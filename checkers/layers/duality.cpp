// Forward mode is held to the verified gradient by duality: dy . jvp(t) = gradient(dy) . t. A mismatch is
// followed to one entry, which is then verified as any entry of a gradient is.

#include <algorithm>
#include <cmath>

#include "checkers/function/forward_mode.h"
#include "checkers/function/wrong_values.h"
#include "checkers/layers/variations.h"
#include "checkers/values/kinks/kinks.h"

namespace gradcheck {
namespace {

class Duality {
 public:
  Duality(CaseCheck& check, const Subject& subject, const Trial& base)
      : check_(check), subject_(subject), base_(base) {
    for (int place = 0; place < subject.places(); ++place) {
      const std::uint64_t seed = random_bits(check.seed, 16 + place);
      for (Index i = 0; i < subject.input(place).size(); ++i)
        terms_.push_back(
            {place, i, signed_unit(random_bits(seed, i), model::weight_bits(subject.precision()))});
    }
  }

  Assessment run() {
    Assessment result;
    for (int round = 0; round < model::duality_rounds && !terms_.empty() && result.passed(); ++round) {
      const Gap whole = measure({terms_})[0];
      if (whole.is_within(model::duality_share(subject_.precision()))) return result;
      if (!std::isfinite(whole.got) && !find_kinks(Differencer(subject_), base_, check_.seed).empty())
        return {.notes = {"forward mode gives NaN beside a kink, so it was not compared"}};
      result.absorb(descend(whole));
    }
    return result;
  }

 private:
  struct Gap {
    std::span<const Term> terms;
    double got = 0;
    double expected = 0;
    double scale = 0;  ///< The size of a sum of these products under random signs.

    [[nodiscard]] double size() const { return std::isfinite(got) ? std::abs(got - expected) : infinity; }
    [[nodiscard]] bool is_within(double share) const { return size() <= share * scale; }
  };

  [[nodiscard]] std::vector<Gap> measure(const std::vector<std::span<const Term>>& parts) const {
    std::vector<Tensors> tangents;
    tangents.reserve(parts.size());
    for (const std::span<const Term> part : parts) tangents.push_back(tangents_of(subject_, part));
    std::vector<Gap> gaps;
    for (const Tensor& moves : pushed_forward(subject_, tangents)) {
      Gap gap{parts[gaps.size()], weighted_sum(base_.weights, moves), 0,
              std::min(1.0, subject_.y_sizes.largest)};
      for (const Term& term : gap.terms) {
        const double product = term.sign * base_.claims[term.tensor].at(term.index);
        gap.expected += product;
        gap.scale = std::hypot(gap.scale, product);
      }
      gaps.push_back(gap);
    }
    return gaps;
  }

  Assessment descend(Gap gap) {
    while (std::ssize(gap.terms) > model::forward_entries) {
      const std::size_t half = gap.terms.size() / 2;
      const std::vector<Gap> halves = measure({gap.terms.first(half), gap.terms.subspan(half)});
      if (Assessment result = check_sum(gap, halves); result.ends_the_check()) return result;
      gap = halves[halves[0].size() < halves[1].size() ? 1 : 0];
    }
    const std::vector<Term> picked(gap.terms.begin(), gap.terms.end());
    Assessment result = verify_entries(picked);
    if (result.passed() && picked.size() > 1) {
      std::vector<std::span<const Term>> singles;
      singles.reserve(picked.size());
      for (const Term& term : picked) singles.emplace_back(&term, 1);
      result.absorb(check_sum(gap, measure(singles)));
    }
    const auto first = terms_.begin() + (gap.terms.data() - terms_.data());
    terms_.erase(first, first + std::ssize(picked));
    return result;
  }

  Assessment verify_entries(const std::vector<Term>& picked) {
    // Tied elements share one gradient, and the two modes may share it differently.
    const std::vector<Term> entries = with_equal_elements(subject_, picked);
    if (std::ssize(entries) > model::tied_forward_entries)
      return {.doubt =
                  "too many elements are equal to tell a fault from another valid subgradient; use distinct "
                  "values"};
    return verify_if_different(check_, with_forward_entries(subject_, entries), base_);
  }

  /// Each entry can be right by itself while several tangents together are not.
  [[nodiscard]] Assessment check_sum(Gap whole, const std::vector<Gap>& parts) const {
    // Where the outputs cancel to zero, what is left is the rounding of the inputs.
    for (int place = 0; place < subject_.places(); ++place)
      whole.scale = std::max(
          whole.scale, epsilon(subject_.precision()) * magnitudes_of(subject_.input(place).floats()).mean);
    const bool is_a_mismatch = !whole.is_within(model::nonlinear_share(subject_.precision()));
    whole.expected = 0;
    for (const Gap& part : parts) whole.expected += part.got;
    if (!is_a_mismatch || !std::isfinite(whole.expected) ||
        whole.is_within(model::nonlinear_share(subject_.precision())))
      return {};
    const double bound = model::nonlinear_share(subject_.precision()) * whole.scale;
    Witness witness{
        .request = {.queries = {Query()}}, .low = whole.expected - bound, .high = whole.expected + bound};
    restate_as_pushforward(subject_, tangents_of(subject_, whole.terms), base_.weights, witness);
    subject_.function->restate(witness);
    return Assessment::of(Finding{
        .message = fmt::format("forward mode is not linear in the tangent: a weighted sum of the outputs "
                               "moves by {:.6g}, and by {:.6g} for the tangent's parts in turn",
                               whole.got, whole.expected),
        .witness = std::make_shared<Witness>(std::move(witness))});
  }

  CaseCheck& check_;
  const Subject& subject_;
  const Trial& base_;
  std::vector<Term> terms_;  ///< The elements that are still open, each with its tangent.
};

}  // namespace

Assessment check_forward_mode(CaseCheck& check) {
  if (!can_run(check, Way::forward)) return {};
  const Subject& subject = *check.subject;
  const auto is_finite = [](const Claim& claim) { return magnitudes_of(claim.stored()).all_finite; };
  if (!check.so_far.passed() || !std::ranges::all_of(check.base.claims, is_finite))
    return {.notes = {"forward mode was not run: there is no finite, verified gradient to hold it to"}};
  Assessment result = under_optional(check, Way::forward, "it runs in forward mode", true,
                                     [&] { return Duality(check, subject, check.base).run(); });
  // A rule has a branch for each input that comes without a tangent.
  const bool can_vary = subject.places() > 1 && subject.info().sees_wrt && !subject.info().is_reference &&
                        check.ways_run.contains(Way::forward);
  for (int place = 0;
       can_vary && place < std::min(subject.places(), model::inputs_left_out) && result.passed(); ++place) {
    Subject alone = subject;
    alone.wrt = {subject.wrt[place]};
    const Trial part{check.base.weights, {check.base.claims[place]}};
    result.absorb(
        under_optional(check, Way::forward,
                       fmt::format("only {} has a tangent in forward mode", subject.names[alone.wrt[0]]),
                       false, [&] { return Duality(check, alone, part).run(); }));
  }
  return result;
}

}  // namespace gradcheck
