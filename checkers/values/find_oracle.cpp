// The first step of the route: which function says what is right.
#include "checkers/case/generator.h"
#include "checkers/function/on_target.h"
#include "checkers/values/compare/kernel_causes.h"
#include "checkers/values/compare/odd_outputs.h"
#include "checkers/values/value_check.h"

namespace gradcheck {

Oracle& ValueCheck::library() {
  if (!library_) library_ = Oracle::from_catalogue(session_, case_, options_);
  return *library_;
}

Assessment ValueCheck::guarded(Oracle& oracle, const std::function<Assessment()>& work) {
  const auto failed = [&](const std::string& cause) {
    oracle.has_failed = true;
    return Assessment{.doubt = fmt::format("{} fails, so the op was not judged: {}", oracle.title, cause),
                      .is_final = true};
  };
  try {
    return work();
  } catch (const CallFailed& mishap) {
    if (oracle.kin == Kin::catalogue) throw;
    return failed(mishap.failure.message);
  } catch (const CutShort& mishap) {
    if (!mishap.lost || oracle.kin == Kin::catalogue) throw;
    return failed(mishap.lost->what());
  }
}

Assessment ValueCheck::compare_outputs(Subject& subject) {
  const bool is_named = !case_.reference_op.empty();
  if (!is_named) library();
  oracle_ = is_named ? Oracle::named(session_, case_, options_, "reference", case_.reference_op) : library_;
  tried_.push_back(oracle_);
  Assessment result = guarded(*oracle_, [&] {
    Assessment first = Comparison(subject, *oracle_, options_.thorough, seed_).outputs();
    if (first.passed() || subject.precision() != DType::float64) return first;
    Subject narrower = subject;
    narrower.rounding.precision = DType::float32;
    if (!Comparison(narrower, *oracle_, false, seed_).outputs().passed()) return first;
    subject = std::move(narrower);
    return Assessment{.notes = {fmt::format("the float64 outputs agree with {} only as float32 would, so the "
                                            "gradient is checked to that precision",
                                            oracle_->title)}};
  });
  session_.has_open_mismatch = false;
  if (result.findings.empty() || !is_named) return result;
  blame_range(result.findings[0], subject);
  if (!result.findings[0].mistake && agrees_as_tf32(*oracle_, subject))
    result.findings[0].add_advice(tf32_advice);
  if (!draws_random_numbers(subject)) return result;
  return {.doubt = fmt::format(
              "the op draws random numbers, and its outputs differ from those of {}, which may draw "
              "others; pass the mask as an input",
              oracle_->title),
          .is_final = true};
}

bool ValueCheck::has_outputs_of(Oracle& oracle, const Subject& subject) {
  const Assessment result =
      guarded(oracle, [&] { return Comparison(subject, oracle, false, seed_).outputs(); });
  session_.has_open_mismatch = false;
  return !result.ends_the_check();
}

bool ValueCheck::oracle_admits_outputs(const Subject& subject, const Subject& again) {
  return find_oracle(subject).passed() && oracle_ && has_outputs_of(*oracle_, again);
}

/// TF32 products keep 11 bits of their factors.
bool ValueCheck::agrees_as_tf32(Oracle& oracle, Subject subject) {
  subject.rounding.accuracy = tf32_accuracy;
  return options_.thorough && subject.precision() == DType::float32 && case_.accuracy == 0 &&
         has_outputs_of(oracle, subject);
}

/// It serves if it is wider than the op, and gives the same outputs.
Assessment ValueCheck::try_own_oracle(const Subject& subject, DType dtype, bool widens) {
  const std::shared_ptr<Oracle> oracle = tried_.emplace_back(Oracle::own(session_, case_, dtype, widens));
  try {
    const Subject& exact = oracle->twin_of(subject);
    if (exact.precision() >= subject.precision() && exact.precision() >= oracle->narrowest_in_op()) return {};
    if (std::optional<Finding> lost = find_lost_output(subject, exact)) {
      lost->source = oracle->title;
      return Assessment::of(std::move(lost));
    }
    if (has_outputs_of(*oracle, subject))
      oracle_ = oracle;
    else
      may_be_tf32_ = may_be_tf32_ || agrees_as_tf32(*oracle, subject);
  } catch (const CallFailed&) {
    // The op need not work in a dtype that the case does not ask for.
  } catch (const CutShort& mishap) {
    if (!mishap.lost) throw;
    session_.restart_clock();
  }
  return {};
}

Assessment ValueCheck::find_oracle(const Subject& subject) {
  if (std::exchange(has_searched_, true) || case_.expect.error) return {};
  const bool is_surrogate = !case_.surrogate_op.empty();
  if (is_surrogate || (!oracle_ && !case_.reference_op.empty())) {
    oracle_ = Oracle::named(session_, case_, options_, is_surrogate ? "surrogate" : "reference",
                            is_surrogate ? case_.surrogate_op : case_.reference_op);
  }
  // A fused kernel seldom has float64, but often float32.
  for (const auto& [dtype, widens] :
       {std::pair(DType::float64, true), {DType::float64, false}, {DType::float32, false}}) {
    if (oracle_ || dtype >= subject.precision() || (widens && !subject.info().widens)) continue;
    if (Assessment found = try_own_oracle(subject, dtype, widens); !found.passed()) return found;
  }
  return {};
}

void ValueCheck::turn_to_second_order(const Subject& subject, std::vector<Term> skipped) {
  skipped_ = std::move(skipped);
  is_second_order_ = true;
  bool serves = oracle_ && (!trust_ || trust_->has_gradient);
  // With another valid subgradient, the op's gradient is another function than the oracle's.
  if (serves && oracle_->kin != Kin::named) {
    Subject lenient = as_measured(subject);
    lenient.rounding.precision = less_precise(lenient.precision(), DType::float32);
    serves = has_outputs_of(*oracle_, lenient);
  }
  if (!serves && oracle_) {
    has_searched_ = oracle_->kin == Kin::own || !case_.reference_op.empty() || !case_.surrogate_op.empty();
    tried_.push_back(std::exchange(oracle_, {}));
  }
  trust_.reset();
  exact_.reset();
  main_outputs_ = {};
}

/// A marginal excess may vanish at other inputs by chance, so only single wrong entries are followed.
void ValueCheck::blame_range(Finding& finding, const Subject& subject) {
  if (!options_.thorough || is_second_order_ || finding.extent.empty()) return;
  const Tensor weights = finding.kind == FindingKind::wrong_forward ? Tensor() : finding.witness->weights;
  CheckOptions quick = options_;
  quick.thorough = false;
  blame_narrow_range(finding, case_, [&](const Case& variant) {
    Case adapted = variant;
    ValueCheck other(session_, variant, quick, seed_);
    other.trust_ = trust_;
    const Assessment result = attempt([&] {
      if (adapt_to_target(adapted, session_.info()) || session_.load(variant).unsupported)
        return Assessment{.doubt = "the target does not run it"};
      Subject twin = subject.twin(session_, variant);
      return weights ? other.verify(twin, twin.trial(weights)) : other.compare_outputs(twin);
    });
    session_.load(case_);
    return result.passed();
  });
}

}  // namespace gradcheck
