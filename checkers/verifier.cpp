#include "checkers/verifier.h"

#include "checkers/numeric/jacobian.h"
#include "checkers/numeric/search.h"
#include "checkers/spec/generator.h"
#include "checkers/spec/reference.h"

namespace gradcheck {
namespace {

bool has_differences(DType precision) { return precision <= DType::float32; }

/// Differences cannot follow an output that is not finite.
Trial without_unusable_outputs(const Subject& subject, const Trial& trial) {
  if (subject.y_sizes.all_finite) return trial;
  Tensor weights = trial.weights.copy();
  for (Index j = 0; j < weights.size(); ++j) {
    if (!subject.is_usable(subject.y.floats()[j])) weights.writable_floats()[j] = 0;
  }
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
  const auto is_zero = [](const Claim& claim) {
    return std::ranges::all_of(claim.stored(), [](double g) { return g == 0; });
  };
  const auto has_infinity = [](const Tensor& x) {
    return x.is_float() && !magnitudes_of(x.floats()).all_finite;
  };
  if (!has_nan && (std::ranges::any_of(subject.x, has_infinity) ||
                   std::ranges::all_of(subject.gradient(weights), is_zero))) {
    return result.add_note("some outputs are infinite, and differences leave them out");
  }
  result.doubt = fmt::format(
      "the forward pass gives {} for these inputs; choose inputs inside the op's domain and the dtype's "
      "range",
      has_nan ? "NaN" : "an overflow");
}

/// Whether some node's result is open to convention for these inputs, as with repeated writes.
bool follows_another_convention(const Case& checked, const Subject& subject, const Tensors& expected) {
  const Node& last = checked.nodes.back();
  if (checked.nodes.size() == 1) {
    const auto alike = [](const Tensor& a, const Tensor& b) {
      return a.shape() == b.shape() && a.is_float() == b.is_float();
    };
    const Tensors arguments = arguments_of(last, checked.inputs);
    return last.reference->also_accepts && std::ranges::equal(expected, subject.outputs, alike) &&
           last.reference->also_accepts(Call(last.reference->signature, arguments, last.attributes), expected,
                                        subject.outputs);
  }
  // Inside a graph the target's intermediate results are not visible, so look for repeats among the node's
  // arguments.
  Tensors slots = checked.inputs;
  for (const Node& node : checked.nodes) {
    for (const Tensor& argument : node.reference->also_accepts ? arguments_of(node, slots) : Tensors()) {
      std::vector<double> values(argument.size());
      for (Index i = 0; i < argument.size(); ++i)
        values[i] = round_to(argument.at(i), argument.is_float() ? subject.precision : DType::float64);
      std::erase_if(values, [](double v) { return std::isnan(v); });
      std::sort(values.begin(), values.end());
      if (std::adjacent_find(values.begin(), values.end()) != values.end()) return true;
    }
    run_node(node, slots);
  }
  return false;
}

}  // namespace

Oracle Verifier::make_reference(const Subject& subject) {
  return {subject.twin(reference_session_, subject.checked()), "the float64 reference", 1, seed_};
}

Assessment Verifier::adopt_reference(Subject& subject) {
  Assessment result;
  if (!subject.checked().has_reference() || subject.info().is_reference) return result;
  Oracle oracle = make_reference(subject);
  std::optional<Finding> finding = oracle.compare_outputs(subject, subject.precision);
  if (finding && subject.precision == DType::float64 && !oracle.compare_outputs(subject, DType::float32)) {
    result.add_note(
        "the float64 outputs are only as accurate as float32, so the gradient is checked to that precision");
    subject.precision = DType::float32;
    // A framework's own constants are not the spec's to dictate; the user's are.
    if (!subject.info().runs_users_op(subject.checked())) subject.declared_accuracy = DType::float32;
  } else if (finding && follows_another_convention(subject.checked(), subject, oracle.exact.outputs)) {
    result.add_note(
        "the target resolves ties or repeated writes in its own way, so its gradient is judged by its own "
        "forward pass");
    return result;
  } else if (finding) {
    result.findings.push_back(std::move(*finding));
  }
  reference_oracle_.emplace(std::move(oracle));
  return result;
}

void Verifier::lift(const Subject& second, std::vector<Term> kinks) {
  skipped_ = std::move(kinks);
  wide_oracle_.reset();
  // With another valid subgradient, the target's first gradient is another function than the reference's.
  if (reference_oracle_) reference_oracle_.emplace(make_reference(second));
  if (reference_oracle_ &&
      reference_oracle_->compare_outputs(second, less_precise(second.precision, DType::float32)))
    reference_oracle_.reset();
}

const Subject& Verifier::most_exact(const Subject& subject) const {
  if (reference_oracle_) return reference_oracle_->exact;
  return wide_oracle_ ? wide_oracle_->exact : subject;
}

Assessment Verifier::by_differences(const Subject& subject, const Trial& trial,
                                    std::optional<double> bias) const {
  Differencer differencer(subject);
  if (bias) differencer.tuning.bias = std::max(differencer.tuning.bias, *bias);
  Assessment result =
      verify_by_differences(differencer, without_unusable_outputs(subject, trial), skipped_, seed_);
  if (result.findings.empty()) account_for_non_finite_outputs(subject, result);
  return result;
}

std::optional<Assessment> Verifier::by_wider_dtype(const Subject& subject, const Trial& trial) {
  try {
    if (!wide_case_) {
      Case wide = subject.checked();
      convert_floats(wide, DType::float64);
      if (adapt_to_target(wide, subject.info()) || wide.precision() >= subject.checked().precision())
        return std::nullopt;
      wide_case_ = std::move(wide);
    }
    if (session_.load(*wide_case_).unsupported) return std::nullopt;
    // Nothing is known of the op's inner arithmetic, so only a gross difference from its twin convicts.
    const std::string source = fmt::format("the same target in {}", name_of(wide_case_->precision()));
    Oracle oracle(subject.twin(session_, *wide_case_), source, subject.precision == DType::float32 ? 256 : 4,
                  seed_);
    const Subject& wide = oracle.exact;
    if (wide.precision >= subject.precision || oracle.compare_outputs(subject, subject.precision))
      return std::nullopt;

    Assessment result = by_differences(wide, {trial.weights, wide.gradient(trial.weights)},
                                       subject.precision == DType::float32 ? 1e-5 : 1e-3);
    for (Finding& finding : result.findings) {
      finding.source += " on " + source;
      // It must be the narrow gradient that is shown to be wrong.
      const Witness& witness = *finding.witness;
      const double got = sum_at(subject.gradient(witness.weights), witness.terms);
      if (subject.order() == 2 || (got >= witness.low && got <= witness.high)) continue;
      finding.entry->got = got;
      finding.witness->request = subject.gradient_request({witness.weights});
    }
    if (result.passed()) result.absorb(oracle.compare_gradients(subject, trial));
    result.add_note("the gradient was verified through " + source);
    wide_oracle_.emplace(std::move(oracle));
    return result;
  } catch (const Halt& halt) {
    const bool lost = halt.finding && costs_a_worker(halt.finding->kind);
    if (halt.verdict == Verdict::inconclusive || lost) throw;
    return std::nullopt;  // The op need not work in a dtype that the case does not ask for.
  }
}

Assessment Verifier::verify(const Subject& subject, const Trial& trial) {
  const double fine_enough = Tuning(subject.precision).fine_enough;
  const auto is_fine = [&](const Assessment& a) {
    return a.passed() && (!a.resolution || a.resolution->value <= fine_enough);
  };
  std::optional<Assessment> first;
  std::optional<Assessment> second;
  if (reference_oracle_) {
    first = reference_oracle_->compare_gradients(subject, trial);
    const bool hides_small_entries = first->resolution && first->resolution->absolute;
    const bool adds_evidence = subject.precision == DType::float64 || !is_fine(*first) || hides_small_entries;
    if (first->findings.empty() && options_.thorough && has_differences(subject.precision) && adds_evidence)
      second = by_differences(subject, trial);
    if (!subject.y_sizes.all_finite && first->passed() && !second)
      account_for_non_finite_outputs(subject, *first);
  } else {
    if (has_differences(subject.precision)) first = by_differences(subject, trial);
    if (subject.precision != DType::float64 && (!first || (first->findings.empty() && !is_fine(*first))))
      second = by_wider_dtype(subject, trial);
  }
  if (!first && !second) {
    first.emplace().doubt = fmt::format(
        "{} is too coarse for differences, and the op does not run alike in a wider dtype; check it with "
        "--dtype float32",
        name_of(subject.precision));
  }
  const auto coarseness = [](const Assessment& a) {
    return std::pair(!a.passed(), a.resolution ? a.resolution->value : 0);
  };
  Assessment result =
      !first || (second && (!second->findings.empty() || coarseness(*second) < coarseness(*first)))
          ? std::move(*second)
          : std::move(*first);
  if (result.passed() && result.resolution && result.resolution->value > 1) {
    result.add_doubt(fmt::format("{} resolves this gradient only to {:.2g} times its size; use a wider dtype",
                                 name_of(subject.precision), result.resolution->value));
  }
  for (Finding& finding : result.findings) {
    const auto place =
        std::ranges::find_if(subject.wrt, [&](int i) { return subject.names[i] == finding.input; }) -
        subject.wrt.begin();
    if (!trial.claims[place].is_absent()) continue;
    finding.kind = FindingKind::missing_gradient;
    finding.message = "the backward pass returned no gradient for an input that the output depends on";
    finding.diagnosis.clear();
    finding.jacobian.reset();
  }
  return result;
}

Assessment Verifier::verify_every_entry(const Subject& subject, const Trial& trial) {
  const Oracle* const oracle =
      wide_oracle_ ? &*wide_oracle_ : (subject.precision == DType::float64 ? nullptr : reference());
  if (oracle == nullptr) return verify_jacobian(subject, trial, skipped_, seed_);
  Assessment result;
  if (wide_oracle_)
    result = verify_jacobian(oracle->exact, {trial.weights, oracle->exact.gradient(trial.weights)}, skipped_,
                             seed_);
  if (!result.passed()) return result;
  result.absorb(for_each_row_colour(oracle->exact, trial.weights, seed_, [&](const Tensor& weights) {
    return oracle->compare_gradients(subject, {weights, subject.gradient(weights)});
  }));
  return result;
}

}  // namespace gradcheck
