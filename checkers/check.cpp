#include "checkers/check.h"

#include "checkers/function/on_target.h"
#include "checkers/io/input_error.h"
#include "checkers/layers/layers.h"

namespace gradcheck {
namespace {

/// The method. A layer runs only if those before it found nothing.
constexpr std::array layers{
    check_forward,             // It runs, and agrees with the reference.
    check_expected_outputs,    // ... and with the spec.
    check_given_dy,            // There is something to differentiate, and the spec's dy goes through.
    check_presence,            // The backward pass runs, gives the right shapes, and is repeatable.
    check_values,              // The gradient is the derivative.
    check_expected_gradients,  // ... and what the spec expects.
    check_linearity,           // It stays right when dy is scaled,
    check_subsets,             // when fewer gradients are wanted,
    check_layouts,             // and when memory is not contiguous.
    check_second_order,
};
constexpr std::array layers_of_a_bad_input{check_bad_input};

/// Fits the case to the target and loads it there.
Assessment prepare(Session& session, Case& checked, Loaded& loaded) {
  const TargetInfo& info = session.info();
  if (std::optional<std::string> reason = adapt_to_target(checked, info))
    return {.unsupported = std::move(*reason)};
  Assessment result{.notes = checked.notes};
  if (!info.has_layouts && !checked.layouts.all_contiguous())
    result.add_note("the target has no views, so the layouts were not applied");
  loaded = session.load(checked);
  result.unsupported = loaded.unsupported.value_or("");
  if (!loaded.unsupported && loaded.accuracy > checked.precision())
    result.add_note(fmt::format("the target is only as accurate as {} here", name_of(loaded.accuracy)));
  return result;
}

Outcome outcome_of(const Case& checked, Assessment result, const Loaded& loaded) {
  Outcome outcome;
  outcome.verdict = result.verdict();
  if (outcome.verdict == Verdict::pass) outcome.resolution = result.resolution;
  if (outcome.verdict == Verdict::inconclusive) outcome.reason = std::move(result.doubt);
  if (outcome.verdict == Verdict::unsupported) outcome.reason = std::move(result.unsupported);
  outcome.name = checked.name;
  outcome.op = checked.op_label();
  outcome.file = checked.file;
  outcome.line = checked.line;
  outcome.description = describe(checked);
  outcome.dtype = name_of(checked.precision());
  for (const int input : checked.wrt) outcome.wrt.push_back(checked.input_names[input]);
  outcome.notes = std::move(result.notes);
  outcome.findings = std::move(result.findings);
  for (Finding& finding : outcome.findings) {
    for (const std::string& call : loaded.calls) finding.call += (finding.call.empty() ? "" : "; ") + call;
  }
  return outcome;
}

Outcome check_once(Case checked, Target& target, const CheckOptions& options) {
  const Clock::time_point began = Clock::now();
  Session session(target, from_now(options.timeout));
  Loaded loaded;
  Assessment prepared = attempt([&] { return prepare(session, checked, loaded); });
  CaseCheck state(session, checked, options, loaded.accuracy);
  Assessment& result = state.so_far = std::move(prepared);
  using Layers = std::span<const Layer>;
  for (const Layer layer : checked.expect.error ? Layers(layers_of_a_bad_input) : Layers(layers)) {
    if (!result.ends_the_check()) result.absorb(attempt([&] { return layer(state); }));
  }
  if (session.mutation) result.absorb(assess(*session.mutation));

  Outcome outcome = outcome_of(checked, std::move(result), loaded);
  outcome.forward_calls = session.forward_calls;
  outcome.gradient_calls = session.gradient_calls;
  outcome.seconds = Seconds(Clock::now() - began).count();
  return outcome;
}

void fill_in_results(Session& session, Case& filled, DType accuracy, std::uint64_t seed) {
  const Subject subject = on_target(session, filled, accuracy);
  // The builtin target computes in float64; its results belong to the dtype of the case.
  const auto in_own_dtype = [&](const Tensor& t) {
    return t && t.is_float() && session.info().is_reference ? t.converted_to(filled.precision()) : t;
  };
  Tensors dys = subject.split(filled.dys ? given_weights(filled, subject) : subject.random_weights(seed));
  std::ranges::transform(dys, dys.begin(), in_own_dtype);
  Expectation expect{subject.outputs, {}, {}};
  std::ranges::transform(subject.outputs, expect.outputs->begin(), in_own_dtype);
  const Claims claims = filled.wrt.empty() ? Claims() : subject.gradient(subject.flatten_weights(dys));
  for (std::size_t place = 0; place < claims.size(); ++place) {
    if (!claims[place].is_absent()) expect.gradients[filled.wrt[place]] = in_own_dtype(claims[place].dense());
  }
  filled.dys = std::move(dys);
  filled.expect = std::move(expect);
}

/// Whether an earlier case could have caused this outcome, or this one may spoil the next.
bool may_involve_other_cases(const Outcome& outcome, const TargetInfo& info) {
  return std::ranges::any_of(outcome.findings, [&](const Finding& finding) {
    return costs_a_worker(finding.kind) ||
           (info.unsafe_memory && finding.kind != FindingKind::missing_gradient);
  });
}

}  // namespace

Outcome check(const Case& given, Target& target, const CheckOptions& options) {
  Outcome outcome = check_once(given, target, options);
  if (may_involve_other_cases(outcome, target.info()) && options.confirms && target.refresh()) {
    outcome = check_once(given, target, options);
    if (may_involve_other_cases(outcome, target.info())) target.refresh();
  }
  return outcome;
}

Case evaluate(const Case& given, Target& target, const CheckOptions& options) {
  Case filled = given;
  Session session(target, from_now(options.timeout));
  const Assessment result = attempt([&] {
    if (filled.expect.error)
      return Assessment{.unsupported = adapt_to_target(filled, target.info()).value_or("")};
    Loaded loaded;
    Assessment prepared = prepare(session, filled, loaded);
    if (prepared.passed())
      fill_in_results(session, filled, loaded.accuracy, stable_hash(filled.name, options.seed));
    return prepared;
  });
  if (result.passed()) return filled;
  const std::string cause = result.findings.empty() ? result.unsupported + result.doubt
                                                    : fmt::format("{}: {}", name_of(result.findings[0].kind),
                                                                  result.findings[0].message);
  throw InputError(fmt::format("cannot evaluate {}: {}", filled.name, cause), filled.line, "", filled.file);
}

}  // namespace gradcheck
