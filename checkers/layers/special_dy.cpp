// Values of dy that a backward pass may treat apart: large, small, ones and zeros.
#include "checkers/layers/variations.h"

namespace gradcheck {
namespace {

Assessment check_linearity(CaseCheck& check, const Trial& scaled) {
  Assessment result = under({}, "dy is scaled", [&] { return follow_lead(check, *check.subject, scaled); });
  for (Finding& finding : result.findings)
    finding.blame(Mistake::not_linear, "the backward pass is not linear in dy");
  return result;
}

/// One call serves both: the gradient for (base + ones) / 1024 must follow from those for its parts.
Assessment check_ones_and_small(CaseCheck& check) {
  const Subject& subject = *check.subject;
  const std::string when = "dy is all ones, as after sum()";
  std::optional<Trial> ones;
  Assessment result;
  if (!check.skips(Way::ones)) {
    result = under(Way::ones, when, [&] {
      ones = subject.trial(subject.on_usable_outputs(Tensor::filled(subject.y.shape(), 1)));
      return Assessment();
    });
  }
  if (result.ends_the_check()) return result;
  const double scale = 1 / model::dy_scale_in(subject.precision());
  const Trial small = subject.trial(small_weights(check.base.weights, ones ? 1 : 0, scale));
  if (!find_difference(subject, small.claims, ones ? check.base.claims + ones->claims : check.base.claims,
                       scale))
    return result;
  if (ones) result = under(Way::ones, when, [&] { return follow_lead(check, subject, *ones); });
  if (!result.ends_the_check()) result.absorb(check_linearity(check, small));
  return result;
}

Assessment check_zeros(const Subject& subject, const Trial& base) {
  const Trial zeros = subject.trial(Tensor::zeros(subject.y.shape()));
  for (int place = 0; place < subject.places(); ++place) {
    const Claim& claim = zeros.claims[place];
    if (claim.is_zero()) continue;
    const Magnitudes sizes = magnitudes_of(base.claims[place].stored());
    const double bound = model::rerun_share(subject.precision()) * sizes.mean +
                         model::flushed_normals * smallest_normal(subject.precision());
    // Zero times a slope that is not finite is NaN, and rightly so.
    const bool may_be_nan = !sizes.all_finite || !subject.y_sizes.all_finite;
    for (Index k = 0; k < std::ssize(claim.stored()); ++k) {
      const double got = claim.stored()[k];
      if (std::abs(got) <= bound || (may_be_nan && !std::isfinite(got))) continue;
      Finding finding =
          wrong_entry(subject, {{place, claim.index_of_stored(k)}}, zeros.weights, got, 0, bound);
      finding.source = "linearity in dy";
      return Assessment::of(std::move(finding));
    }
  }
  return {};
}

}  // namespace

Assessment check_special_dy(CaseCheck& check) {
  Assessment result = check.not_linear ? check_linearity(check, *check.not_linear) : Assessment();
  if (!result.ends_the_check()) result.absorb(check_ones_and_small(check));
  if (!result.ends_the_check() && !check.skips(Way::ones))
    result.absorb(
        under(Way::ones, "dy is all zeros", [&] { return check_zeros(*check.subject, check.base); }));
  return result;
}

}  // namespace gradcheck
