#include "checkers/values/value_check.h"

#include "checkers/case/generator.h"
#include "checkers/values/counterpart/counterpart.h"
#include "checkers/values/differences/bisection.h"
#include "checkers/values/differences/gross_errors.h"
#include "checkers/values/full_mode/jacobian.h"

namespace gradcheck {
namespace {

bool has_differences(DType precision) { return precision <= DType::float32; }

std::string same_target_in(const Case& wide) {
  return fmt::format("the same target in {}", name_of(wide.precision()));
}

void show_in_narrow_dtype(const Subject& subject, const std::string& source, Assessment& result) {
  for (Finding& finding : result.findings) {
    if (!finding.entry) continue;
    finding.source += " on " + source;
    // It must be the narrow gradient that is shown to be wrong.
    Witness& witness = *finding.witness;
    const double got = sum_at(subject.gradient(witness.weights), witness.entries);
    if (got >= witness.low && got <= witness.high) continue;
    finding.entry->got = got;
    witness.request = wrong_entry(subject, witness.entries, witness.weights, got, 0, 0).witness->request;
  }
}

/// Whether an error is large for its entry and for its gradient, so that no dtype excuses it.
bool is_plainly_wrong(const Subject& subject, const Trial& trial, const Finding& finding) {
  if (!finding.entry) return false;
  const double typical = magnitudes_of(trial.claims[subject.place_of(finding.input)].stored()).mean;
  return std::abs(finding.entry->got - finding.entry->expected) >
         model::solver_share * std::max(std::abs(finding.entry->expected), typical);
}

/// Differences cannot follow an output that is not finite.
Trial without_unusable_outputs(const Subject& subject, const Trial& trial) {
  const Tensor weights = subject.on_usable_outputs(trial.weights);
  return identical(weights, trial.weights) ? trial : Trial{weights, subject.gradient(weights)};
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

}  // namespace

WideTwin ValueCheck::make_reference(const Subject& subject) {
  return {subject.twin(library_session_, case_), "the float64 reference", 1, seed_};
}

void ValueCheck::turn_to(const Subject& subject, std::vector<Term> skipped) {
  skipped_ = std::move(skipped);
  own_twin_.reset();
  has_outrun_counterpart_ = counterpart_ && !counterpart_->turn_to_second_order();
  if (!case_.surrogate_op.empty()) reference_.reset();
  // With another valid subgradient, the target's gradient is another function than the reference's.
  if (reference_) reference_.emplace(make_reference(subject));
  if (reference_ && reference_->compare_outputs(subject, less_precise(subject.precision(), DType::float32)))
    reference_.reset();
}

const Subject& ValueCheck::most_exact(const Subject& subject) const {
  if (has_counterpart())
    return counterpart_ && counterpart_->exact() != nullptr ? *counterpart_->exact() : subject;
  if (reference_) return reference_->exact;
  return own_twin_ ? own_twin_->exact : subject;
}

Assessment ValueCheck::by_differences(const Subject& subject, const Trial& trial, double bias) const {
  Differencer differencer(subject);
  differencer.tuning.bias = std::max(differencer.tuning.bias, bias);
  Assessment result =
      verify_by_differences(differencer, without_unusable_outputs(subject, trial), skipped_, seed_);
  if (!result.ends_the_check()) account_for_non_finite_outputs(subject, result);
  return result;
}

std::optional<WideTwin> ValueCheck::make_own_twin(DType dtype, const Subject& subject) {
  std::optional<Case>& wide_case = wide_cases_[dtype];
  if (!wide_case) {
    Case wide = case_;
    convert_floats(wide, dtype);
    if (adapt_to_target(wide, subject.info()) || wide.precision() >= case_.precision()) return std::nullopt;
    wide_case = std::move(wide);
  }
  if ((dies_when_wide_ && dtype == DType::float64) || session_.load(*wide_case).unsupported)
    return std::nullopt;
  WideTwin twin(subject.twin(session_, *wide_case), same_target_in(*wide_case),
                model::own_twin_margin(subject.precision()), seed_);
  if (twin.exact.precision() >= subject.precision() || twin.compare_outputs(subject, subject.precision()))
    return std::nullopt;
  return twin;
}

std::optional<Assessment> ValueCheck::by_closeness(const Subject& subject, const Trial& trial) {
  try {
    std::optional<WideTwin> twin = make_own_twin(DType::float64, subject);
    if (!twin) return std::nullopt;
    const Trial wide = twin->exact.trial(trial.weights);
    std::optional<Assessment> result = twin->pass_if_close(subject, trial, wide.claims);
    if (!result || (subject.size() < model::elements_of_a_model && result->resolution &&
                    result->resolution->value > model::fine_enough_for_a_model))
      return std::nullopt;
    const Assessment verified = by_differences(twin->exact, wide, model::own_twin_bias(subject.precision()));
    const auto is_plain = [&](const Finding& finding) { return is_plainly_wrong(subject, trial, finding); };
    if (!verified.passed() && std::ranges::none_of(verified.findings, is_plain)) return std::nullopt;
    result->absorb(verified);
    const std::string source = same_target_in(*wide_cases_[DType::float64]);
    show_in_narrow_dtype(subject, source, *result);
    result->add_note("the gradient was verified through " + source);
    own_twin_.emplace(std::move(*twin));
    return result;
  } catch (const CallFailed&) {
    return std::nullopt;  // The op need not work in a dtype that the case does not ask for.
  } catch (const CutShort& mishap) {
    if (!mishap.lost) throw;
    dies_when_wide_ = true;
    session_.restart_clock();
    return std::nullopt;
  }
}

std::optional<Assessment> ValueCheck::by_wider_dtype(const Subject& subject, const Trial& trial) {
  std::optional<Assessment> result = by_twin_in(DType::float64, subject, trial);
  // A fused kernel seldom has float64, but often float32.
  if (result || has_differences(subject.precision())) return result;
  result = by_twin_in(DType::float32, subject, trial);
  if (result && result->findings.empty())
    result->add_note(
        R"(the op does not run in float64; a plain version in the spec's "reference" gives a finer check)");
  return result;
}

std::optional<Assessment> ValueCheck::by_twin_in(DType dtype, const Subject& subject, const Trial& trial) {
  try {
    std::optional<WideTwin> made = make_own_twin(dtype, subject);
    if (!made) return std::nullopt;
    WideTwin& twin = *made;
    const Subject& wide = twin.exact;
    const std::string source = same_target_in(*wide_cases_[dtype]);
    Assessment result = by_differences(wide, {trial.weights, wide.gradient(trial.weights)},
                                       model::own_twin_bias(subject.precision()));
    show_in_narrow_dtype(subject, source, result);
    if (result.passed()) result.absorb(twin.compare_gradients(subject, trial, true));
    if (result.doubt.empty()) result.add_note("the gradient was verified through " + source);
    own_twin_.emplace(std::move(twin));
    return result;
  } catch (const CallFailed&) {
    return std::nullopt;  // The op need not work in a dtype that the case does not ask for.
  } catch (const CutShort& mishap) {
    if (!mishap.lost || mishap.lost->timed_out) throw;
    return std::nullopt;
  }
}

std::optional<Assessment> ValueCheck::by_wider_dtype_alone(const Subject& subject, const Trial& trial) {
  if (subject.precision() != DType::float32) return std::nullopt;
  if (std::optional<Assessment> close = by_closeness(subject, trial)) return close;
  Index elements = 0;
  for (const int input : subject.wrt) elements += subject.x[input].size();
  if (std::ssize(subject.wrt) < model::tensors_of_a_model || elements < model::elements_of_a_model)
    return std::nullopt;
  std::optional<Assessment> wide = by_wider_dtype(subject, trial);
  if (wide && !wide->findings.empty()) return wide;
  if (wide && wide->passed() && wide->resolution && wide->resolution->value <= model::fine_enough_for_a_model)
    return wide;
  own_twin_.reset();
  return std::nullopt;
}

bool ValueCheck::has_counterpart() const {
  return (!case_.reference_op.empty() || !case_.surrogate_op.empty()) && !case_.expect.error &&
         !has_outrun_counterpart_;
}

std::shared_ptr<Counterpart> ValueCheck::make_counterpart(bool is_surrogate) {
  return std::make_shared<Counterpart>(
      session_, case_, options_, is_surrogate ? Counterpart::Role::surrogate : Counterpart::Role::reference,
      [this](const Subject& subject, const Trial& trial) { return by_differences(subject, trial); }, seed_);
}

Assessment ValueCheck::compare_with_named_reference(Subject& subject) {
  named_reference_ = make_counterpart(false);
  return named_reference_->compare_outputs(subject);
}

Assessment ValueCheck::by_counterpart(const Subject& subject, const Trial& trial, bool is_main) {
  const bool is_surrogate = !case_.surrogate_op.empty();
  if (!counterpart_)
    counterpart_ = named_reference_ && !is_surrogate ? named_reference_ : make_counterpart(is_surrogate);
  Assessment result =
      counterpart_->compare_gradients(subject, without_unusable_outputs(subject, trial), is_main);
  if (result.passed()) account_for_non_finite_outputs(subject, result);
  return result;
}

Assessment ValueCheck::by_own_means(const Subject& subject, const Trial& trial, bool is_main) {
  const double fine_enough = model::fine_enough(subject.precision());
  const auto is_fine = [&](const Assessment& a) {
    return a.passed() && (!a.resolution || a.resolution->value <= fine_enough);
  };
  std::optional<Assessment> first;
  std::optional<Assessment> second;
  if (reference_) {
    first = reference_->compare_gradients(subject, trial);
    const bool hides_small_entries = first->resolution && first->resolution->absolute;
    const bool adds_evidence =
        subject.precision() == DType::float64 || !is_fine(*first) || hides_small_entries;
    if (first->findings.empty() && options_.thorough && has_differences(subject.precision()) && adds_evidence)
      second = by_differences(subject, trial);
    if (!subject.y_sizes.all_finite && first->passed() && !second)
      account_for_non_finite_outputs(subject, *first);
  } else if (first = by_wider_dtype_alone(subject, trial); !first) {
    if (has_differences(subject.precision())) first = by_differences(subject, trial);
    // A quantiser's stairs may be finer than the narrow dtype's steps, and its zeros then look wrong.
    const auto is_about_a_zero = [](const Finding& finding) {
      return finding.entry && finding.entry->got == 0;
    };
    if (subject.precision() == DType::float32 && !first->findings.empty() &&
        std::ranges::all_of(first->findings, is_about_a_zero)) {
      if (std::optional<Assessment> wide = by_wider_dtype(subject, trial); wide && wide->passed())
        first = std::move(wide);
    } else if (subject.precision() != DType::float64 &&
               (!first || (!first->ends_the_check() && !is_fine(*first)))) {
      second = by_wider_dtype(subject, trial);
      if (!second ||
          (!second->ends_the_check() && !second->passed() && !has_differences(subject.precision()))) {
        if (std::optional<Finding> gross =
                find_gross_error(subject, without_unusable_outputs(subject, trial), seed_))
          second = Assessment::of(std::move(gross));
      }
    }
  }
  if (!first && !second) {
    first.emplace().doubt = fmt::format(
        "differences in {} show no gross error but are too coarse for more, and the op does not run alike in "
        "a wider dtype; name a plain version of it in the spec's \"reference\", or check it with --dtype "
        "float32",
        name_of(subject.precision()));
  }
  const auto coarseness = [](const Assessment& a) {
    return std::pair(!a.passed(), a.resolution ? a.resolution->value : 0);
  };
  Assessment result =
      !first || (second && (!second->findings.empty() || coarseness(*second) < coarseness(*first)))
          ? std::move(*second)
          : std::move(*first);
  if (is_main && result.findings.empty() && own_twin_ && !has_differences(subject.precision()))
    result.absorb(compare_for_ones(subject));
  return result;
}

/// A running sum that is kept in a half type stalls when its terms share a sign.
Assessment ValueCheck::compare_for_ones(const Subject& subject) const {
  if (options_.skipped.contains(Way::ones) || case_.skipped.contains(Way::ones)) return {};
  const Tensor ones = subject.on_usable_outputs(Tensor::filled(subject.y.shape(), 1));
  const std::vector<Claims> claims = subject.gradients_near({Point()}, ones);
  if (claims[0].empty()) return {};  // The way itself reports that.
  Assessment result{.findings = own_twin_->compare_gradients(subject, {ones, claims[0]}).findings};
  for (Finding& finding : result.findings) {
    finding.way = Way::ones;
    finding.add_advice("it shows when dy is all ones, as after sum()");
  }
  return result;
}

Assessment ValueCheck::verify(const Subject& subject, const Trial& trial, bool is_main) {
  Assessment result =
      has_counterpart() ? by_counterpart(subject, trial, is_main) : by_own_means(subject, trial, is_main);
  if (result.passed() && result.resolution && result.resolution->value > 1) {
    result.add_doubt(fmt::format("{} resolves this gradient only to {:.2g} times its size; use a wider dtype",
                                 name_of(subject.precision()), result.resolution->value));
  }
  for (Finding& finding : result.findings) {
    if (!finding.entry || !trial.claims[subject.place_of(finding.input)].is_absent()) continue;
    finding.kind = FindingKind::missing_gradient;
    finding.message = "the backward pass returned no gradient for an input that the output depends on";
    finding.mistake.reset();
    finding.diagnosis.clear();
    finding.jacobian.reset();
  }
  return result;
}

Assessment ValueCheck::verify_every_entry(const Subject& subject, const Trial& trial) {
  if (has_counterpart()) {
    return for_each_row_colour(counterpart_->twin(), trial.weights, seed_, [&](const Tensor& weights) {
      return Assessment{.findings =
                            counterpart_->compare_gradients(subject, subject.trial(weights), false).findings};
    });
  }
  const WideTwin* const twin =
      own_twin_ ? &*own_twin_ : (subject.precision() == DType::float64 ? nullptr : reference());
  if (twin == nullptr) return verify_jacobian(subject, trial, skipped_, seed_);
  Assessment result;
  if (own_twin_)
    result =
        verify_jacobian(twin->exact, {trial.weights, twin->exact.gradient(trial.weights)}, skipped_, seed_);
  if (!result.passed()) return result;
  result.absorb(for_each_row_colour(twin->exact, trial.weights, seed_, [&](const Tensor& weights) {
    Assessment row = twin->compare_gradients(subject, {weights, subject.gradient(weights)});
    // A row that rounding swamps takes nothing from what the whole gradient has shown.
    if (row.resolution && row.resolution->value > 1) {
      row.resolution.reset();
      row.add_note("rounding could hide a single entry of the Jacobian in this dtype");
    }
    return row;
  }));
  return result;
}

}  // namespace gradcheck
