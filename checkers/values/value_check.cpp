// The route, and its last step: the comparison.
#include "checkers/values/value_check.h"

#include "checkers/function/on_target.h"
#include "checkers/io/input_error.h"
#include "checkers/values/compare/numbers.h"
#include "checkers/values/compare/odd_outputs.h"
#include "checkers/values/compare/stalled_sum.h"
#include "checkers/values/differences/gross_errors.h"
#include "checkers/values/full_mode/jacobian.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

/// Differences cannot follow an output that is not finite.
Trial without_unusable_outputs(const Subject& subject, const Trial& trial) {
  const Tensor weights = subject.on_usable_outputs(trial.weights);
  return identical(weights, trial.weights) ? trial : subject.trial(weights);
}

/// An infinite output is harmless if it is a constant, such as the maximum of an empty segment.
void account_for_non_finite_outputs(const Subject& subject, Assessment& result) {
  if (subject.y_sizes.all_finite) return;
  Tensor weights = Tensor::zeros(subject.y.shape());
  bool has_nan = false;
  for (Index j = 0; j < weights.size(); ++j) {
    has_nan = has_nan || std::isnan(subject.y.floats()[j]);
    if (!subject.is_usable(subject.y.floats()[j]))
      weights.writable_floats()[j] = signed_unit(random_bits(0, j), 7);
  }
  const auto has_infinity = [](const Tensor& x) {
    return x.is_float() && !magnitudes_of(x.floats()).all_finite;
  };
  if (!has_nan && (std::ranges::any_of(subject.x, has_infinity) ||
                   std::ranges::all_of(subject.gradient(weights), &Claim::is_zero))) {
    return result.add_note("some outputs are infinite, and differences leave them out");
  }
  result.doubt = fmt::format(
      "the forward pass gives {} for these inputs; choose inputs inside the op's domain and the dtype's "
      "range",
      has_nan ? "NaN" : "an overflow");
}

/// The power of two that lifts a float16 gradient clear of the subnormal numbers, as loss scaling does.
double loss_scale(const Subject& subject, const Claims& truth) {
  if (subject.precision() != DType::float16) return 1;
  double least = infinity;
  double largest = 0;
  for (const Claim& claim : truth) {
    const Magnitudes sizes = magnitudes_of(claim.stored());
    if (sizes.mean > 0) least = std::min(least, sizes.mean);
    largest = std::max(largest, sizes.largest);
  }
  const double wanted = model::scaled_normals * smallest_normal(DType::float16) / least;
  return power_of_two_below(std::clamp(std::min(wanted, 1 / largest), 1.0, model::most_loss_scale));
}

/// For a half type: other kinds of dy, under which small faults add up, and a narrow running sum stalls.
std::vector<TellingTrial> telling_trials(const Subject& subject, const Trial& base, Kin kin,
                                         bool takes_ones) {
  std::vector<TellingTrial> trials;
  if (subject.precision() <= DType::float32 || subject.y.size() < 2) return trials;
  if (kin != Kin::named) {
    const Tensor ones = subject.on_usable_outputs(Tensor::filled(subject.y.shape(), 1));
    // If the call fails, the way itself reports that.
    if (Claims claims = takes_ones ? results_at(subject, {}, ones) : Claims(); !claims.empty())
      trials.push_back({{ones, std::move(claims)}, "dy is all ones, as after sum()", Way::ones});
    return trials;
  }
  const Tensor positive = map(base.weights, [](double w) { return std::abs(w); });
  trials.push_back({subject.trial(positive), "dy is positive"});
  const Tensor along = zip(positive, subject.y, [](double w, double y) { return y < 0 ? -w : w; });
  if (!identical(along, positive)) trials.push_back({subject.trial(along), "dy has the signs of the output"});
  return trials;
}

/// Whether some entries lie so far below the others that a comparison says nothing of them.
bool has_faint_entries(const Claims& truth) {
  return std::ranges::any_of(truth, [](const Claim& claim) {
    const double faint = model::faint_share * magnitudes_of(claim.stored()).mean;
    return std::ranges::any_of(claim.stored(), [&](double g) { return g != 0 && std::abs(g) < faint; });
  });
}

/// The largest error of a finding's gradient, as far as it is known, as a share of the largest entry.
double share_of(const Finding& finding, const Claim& claimed, const Claim* truth) {
  double error = std::abs(finding.entry->got - finding.entry->expected);
  for (Index i = 0; truth != nullptr && i < claimed.size(); ++i)
    error = std::fmax(error, std::abs(claimed.at(i) - truth->at(i)));
  const double largest = magnitudes_of((truth != nullptr ? *truth : claimed).stored()).largest;
  return error / std::max(largest, std::abs(finding.entry->expected));
}

void complete(Finding& finding, const Subject& subject, const Trial& trial, const Claims& truth) {
  if (!finding.entry || finding.kind == FindingKind::wrong_forward) return;
  const int place = subject.place_of(finding.input);
  const bool knows_truth = !truth.empty() && identical(finding.witness->weights, trial.weights);
  if (const double share = share_of(finding, trial.claims[place], knows_truth ? &truth[place] : nullptr);
      std::isfinite(share) && !finding.share)
    finding.share = share;
  if (!trial.claims[place].is_absent()) return;
  finding.kind = FindingKind::missing_gradient;
  finding.message = "the backward pass returned no gradient for an input that the output depends on";
  finding.mistake.reset();
  finding.diagnosis.clear();
  finding.jacobian.reset();
}

}  // namespace

Subject ValueCheck::as_measured(Subject subject) const {
  if (oracle_ && oracle_->narrowest)
    subject.rounding.precision = less_precise(subject.precision(), *oracle_->narrowest);
  subject.rounding.tolerance = std::max(subject.rounding.tolerance, solver_error_);
  return subject;
}

Assessment ValueCheck::compare_gradients(Comparison& comparison, const Subject& subject, const Trial& trial,
                                         const Claims& truth, bool is_main) {
  const Subject& exact = oracle_->twin_of(subject);
  const double scale = is_main ? loss_scale(as_measured(subject), truth) : 1;
  Assessment result = comparison.gradients(trial, truth, is_main && scale == 1);
  for (Finding& finding : result.findings) complete(finding, subject, trial, truth);
  if (scale > 1 && result.findings.empty()) {
    const Trial scaled = subject.trial(trial.weights * scale);
    result = comparison.gradients(scaled, exact.gradient(scaled.weights), true);
  }
  if (!is_main || !result.findings.empty()) return result;
  const bool takes_ones = !options_.skipped.contains(Way::ones) && !case_.skipped.contains(Way::ones);
  for (const TellingTrial& other : telling_trials(as_measured(subject), trial, oracle_->kin, takes_ones)) {
    Assessment found = comparison.gradients(other, exact.gradient(other.weights), false);
    say_when(found, other);
    result.absorb(std::move(found));
    if (!result.findings.empty()) break;
  }
  return result;
}

Assessment ValueCheck::compare_by_probes(Comparison& comparison, const Subject& subject, const Trial& trial,
                                         bool is_main) {
  std::vector<TellingTrial> trials{{trial}};
  if (is_main)
    std::ranges::move(telling_trials(subject, trial, Kin::named, false), std::back_inserter(trials));
  Assessment result = comparison.by_probes(trials);
  // Probes of many elements are blunt at kinks, and blind to ties. The op's own outputs can stand in there.
  if (!comparison.met_kinks || result.ends_the_check() || !case_.surrogate_op.empty() ||
      subject.precision() > DType::float32)
    return result;
  Assessment own = by_differences(subject, trial);
  return !own.findings.empty() || (own.passed() && !result.passed()) ? own : result;
}

Assessment ValueCheck::with_oracle(const Subject& subject, const Trial& trial, bool is_main) {
  const bool is_named = oracle_->kin == Kin::named;
  const Subject exact = oracle_->twin_of(subject);
  if (const std::optional<Finding> misfit =
          is_named ? compare_shapes(exact, subject.outputs) : std::nullopt) {
    throw InputError(
        fmt::format("the outputs of {} are not like the op's: {}", oracle_->name, misfit->message),
        case_.line, case_.surrogate_op.empty() ? "reference" : "surrogate", case_.file);
  }
  Trial wide{trial.weights, {}};
  try {
    if (!trust_ || trust_->has_gradient) wide.claims = exact.gradient(trial.weights);
  } catch (const CallFailed& mishap) {
    if (!is_named || mishap.failure.kind != Failure::Kind::no_gradient) throw;
  }
  // The op's own faults are in its wide version too, so that one is verified for each dy.
  Trust trust = trust_.value_or(Trust());
  if (!trust_ && (is_main || !is_verified(exact, wide)))
    trust = verify_oracle(as_measured(subject), exact, wide, true);
  if ((trust.has_gradient || !is_named) && (!exact_ || is_main)) {
    exact_ = exact;
    verified_ = trust.assessment.passed() ? wide : Trial();
  }
  if (!trust.assessment.findings.empty()) return {.findings = std::move(trust.assessment.findings)};

  Comparison comparison(as_measured(subject), *oracle_, options_.thorough, seed_);
  Assessment result;
  if (trust.has_gradient && !trust.assessment.is_final) {
    result = compare_gradients(comparison, subject, trial, wide.claims, is_main);
    // Either side may be the wrong one.
    if (!result.findings.empty() && trust.is_spot_checked) trust = verify_oracle(subject, exact, wide, false);
    if (trust.is_wrong) result = {};
  }
  if (is_named && trust.is_wrong) exact_.reset();
  // Outputs still say what is right, but a surrogate's gradient may be meant not to follow them.
  if (!trust.has_gradient && (!trust.is_wrong || case_.surrogate_op.empty()))
    result = compare_by_probes(comparison, subject, trial, is_main);
  if (is_named) {
    trust_ = trust;
    if (is_main && !result.ends_the_check() && !trust.is_wrong)
      result.absorb(Assessment::of(find_stalled_sum(subject, exact, oracle_->arithmetic(), trial, seed_)));
    for (Finding& finding : result.findings) blame_range(finding, subject);
  }
  // In float64, differences of the op itself are the finer evidence.
  if (follows_catalogue() && subject.precision() == DType::float64 && result.findings.empty() &&
      (!comparison.is_close || has_faint_entries(wide.claims))) {
    Assessment own = by_differences(subject, trial);
    if (!own.findings.empty() || (own.passed() && !result.passed())) return own;
  }
  if (!result.findings.empty() && !trust.assessment.doubt.empty()) result.add_note(trust.assessment.doubt);
  result.absorb(std::move(trust.assessment));
  if (result.passed() && !is_second_order_) result.absorb({.notes = std::move(comparison.accuracy_notes)});
  if (oracle_->kin == Kin::own && result.findings.empty() && exact.precision() != DType::float64)
    result.add_note(
        R"(the op does not run in float64; a plain version in the spec's "reference" gives a finer check)");
  if (result.passed() && oracle_->kin == Kin::own) {
    result.add_note("the gradient was verified through " + oracle_->title);
    if (oracle_->narrowest && *oracle_->narrowest > case_.precision())
      result.add_note(
          fmt::format("the op computes in {} inside, and is held to that", name_of(*oracle_->narrowest)));
  }
  return result;
}

Assessment ValueCheck::without_oracle(const Subject& subject, const Trial& trial) {
  const DType precision = subject.precision();
  Assessment result;
  if (precision <= DType::float32) {
    // A float64 op that is not plainly smooth may have a narrower dtype inside, which the target can widen.
    bool has_found_one = false;
    const auto finds_oracle = [&] {
      if (precision != DType::float64 || !subject.info().widens || !subject.info().runs_users_op(case_) ||
          !tried_.empty() || case_.expect.error)
        return has_found_one;
      try_own_oracle(subject, DType::float64, true);
      return has_found_one = has_oracle();
    };
    result = by_differences(subject, trial, {}, finds_oracle);
    const bool is_fine =
        result.passed() && (!result.resolution || result.resolution->value <= model::fine_enough(precision));
    if (result.ends_the_check() || is_fine || precision == DType::float64) return result;
  } else {
    result.doubt = fmt::format(
        "differences in {} show no gross error but are too coarse for more, and the op does not run alike in "
        "a wider dtype; name a plain version of it in the spec's \"reference\", or check it with --dtype "
        "float32",
        name_of(precision));
  }
  std::optional<Finding> gross = find_gross_error(subject, trial, seed_);
  if (may_be_tf32_ && !result.doubt.empty()) result.doubt = tf32_advice;
  return gross ? Assessment::of(std::move(gross)) : result;
}

Assessment ValueCheck::verify(const Subject& subject, const Trial& given, bool is_main) {
  Assessment result = find_oracle(subject);
  if (!result.passed()) return result;
  const Trial trial = without_unusable_outputs(subject, given);
  // In another layout or way, an op may give other outputs than its oracle, as when it draws other numbers.
  const bool is_astray =
      oracle_ && main_outputs_ && !follows_catalogue() && !identical(main_outputs_, subject.y) &&
      (has_named_oracle() ? draws_random_numbers(subject) : !has_outputs_of(*oracle_, subject));
  if (is_astray && has_named_oracle()) return result;
  if (!oracle_ || is_astray) result = without_oracle(subject, trial);
  if (oracle_ && !is_astray) {
    if (is_main || !main_outputs_) main_outputs_ = subject.y;
    result = guarded(*oracle_, [&] { return with_oracle(subject, trial, is_main); });
  }
  // An op need not have a backward pass in a dtype that the case does not ask for.
  if (oracle_ && oracle_->kin == Kin::own && oracle_->has_failed) {
    oracle_.reset();
    exact_.reset();
    result = without_oracle(subject, trial);
  }
  session_.has_open_mismatch = false;
  if (!result.ends_the_check()) account_for_non_finite_outputs(subject, result);
  if (result.passed() && result.resolution && result.resolution->value > 1 && !result.resolution->absolute) {
    result.add_doubt(fmt::format("{} resolves this gradient only to {:.2g} times its size; use a wider dtype",
                                 name_of(subject.precision()), result.resolution->value));
  }
  for (Finding& finding : result.findings) complete(finding, subject, trial, {});
  return result;
}

Assessment ValueCheck::verify_every_entry(const Subject& subject, const Trial& trial) {
  if (!oracle_ || (follows_catalogue() && subject.precision() == DType::float64))
    return verify_jacobian(as_measured(subject), trial, skipped_, seed_);
  const Subject exact = oracle_->twin_of(subject);
  Assessment result;
  if (oracle_->kin == Kin::own) result = verify_jacobian(exact, exact.trial(trial.weights), skipped_, seed_);
  if (!result.passed()) return result;
  result.absorb(for_each_row_colour(exact, trial.weights, seed_, [&](const Tensor& weights) {
    Comparison comparison(as_measured(subject), *oracle_, options_.thorough, seed_);
    const Trial row = subject.trial(weights);
    const bool is_probed = trust_ && !trust_->has_gradient;
    return Assessment{.findings = (is_probed ? comparison.by_probes({{row}})
                                             : comparison.gradients(row, exact.gradient(weights), false))
                                      .findings};
  }));
  return result;
}

}  // namespace gradcheck
