#include "checkers/check.h"

#include <fmt/ranges.h>

#include <cmath>

#include "checkers/case/family/size_expression.h"
#include "checkers/function/on_target.h"
#include "checkers/function/without_outputs.h"
#include "checkers/io/input_error.h"
#include "checkers/layers/layers.h"
#include "checkers/symmetry.h"
#include "checkers/values/kinks/singularity.h"

namespace gradcheck {
namespace {

/// The method. A layer runs only if those before it found nothing.
constexpr std::array layers{
    check_forward,              // It runs, and agrees with the reference
    check_expected_outputs,     // and with the spec.
    check_constant_outputs,     // Outputs that have no gradient are set aside.
    check_declared_values,      // The others are numbers wherever the spec says that they are.
    check_given_dy,             // There is something to differentiate, and the spec's dy goes through.
    check_presence,             // The backward pass runs, gives the right shapes, and is repeatable.
    check_values,               // The gradient is the derivative,
    check_expected_gradients,   // and what the spec expects.
    check_variations_together,  // It stays right (most of these are tried at once, and parted on a mismatch)
    check_special_dy,           // when dy is large, small, ones or zeros,
    check_unused,               // when an output is unused,
    check_subsets,              // when fewer gradients are wanted,
    check_layouts,              // when memory is not contiguous,
    check_twice,                // in a second backward pass,
    check_interleaved,          // after a second forward pass,
    check_alias,                // and when two inputs are one tensor.
    check_forward_mode,         // If asked for: forward mode agrees with it,
    check_vmap,                 // and so does the gradient when it is batched,
    check_compile,              // compiled,
    check_autocast,             // or in mixed precision.
    check_second_order,
};
constexpr std::array layers_of_a_bad_input{check_bad_input};
constexpr std::array layers_for_crashes{check_survival};

std::span<const Layer> layers_for(const Case& checked) {
  if (checked.crashes_only) return layers_for_crashes;
  if (checked.expect.error || (!checked.has_reference() && checked.broken_index_rule()))
    return layers_of_a_bad_input;
  return layers;
}

/// What a reader of a native kernel's failure would not guess.
void explain_kernels_failure(const Case& checked, const TargetInfo& info, Assessment& result) {
  constexpr Index readable = 12;
  if (result.findings.empty() || !info.standalone_backward) return;
  if (checked.has_reference() && info.runs_users_op(checked))
    result.add_note(fmt::format(
        "the kernel is held to the catalogue's op of its name, {}; if it means something else, rename it",
        checked.nodes.back().reference->signature.text));
  if (!costs_a_worker(result.findings[0].kind)) return;
  if (const auto broken = checked.broken_index_rule())
    result.add_note(describe(broken->second, checked.input_names[broken->first],
                             checked.inputs[broken->first], checked.index_rules.at(broken->first)));
  for (const int i : checked.float_inputs()) {
    const std::span<const double> values = checked.inputs[i].floats();
    const Index odd =
        std::ranges::find_if_not(values, [](double v) { return std::isfinite(v); }) - values.begin();
    if (checked.element_count() <= readable) {
      result.add_note(fmt::format("{} = [{:.6g}]", checked.input_names[i], fmt::join(values, ", ")));
    } else if (odd < std::ssize(values)) {
      result.add_note(fmt::format("{}{} = {}", checked.input_names[i],
                                  bracketed(checked.inputs[i].shape().coordinates(odd)), values[odd]));
    }
  }
}

/// Fits the case to the target and loads it there.
Assessment prepare(Session& session, Case& checked, Loaded& loaded) {
  const TargetInfo& info = session.info();
  if (std::optional<std::string> reason = adapt_to_target(checked, info))
    return {.unsupported = std::move(*reason)};
  if (!checked.stops.empty() && !info.holds_stops)
    throw InputError(fmt::format("{} cannot hold a cut constant; torch, JAX and TensorFlow can", info.name),
                     checked.line, "stops", checked.file);
  Assessment result{.notes = checked.notes};
  if (!info.has_layouts && !checked.layouts.all_contiguous())
    result.add_note("the target has no views, so the layouts were not applied");
  loaded = session.load(checked);
  if (!loaded.parameters.empty()) {
    for (const auto& [name, value] : loaded.parameters) checked.add_parameter(name, value);
    for (const std::string& name : loaded.complex_parameters) checked.traits[name].is_complex = true;
    loaded = session.load(checked);
  }
  result.unsupported = loaded.unsupported.value_or("");
  if (!loaded.unsupported && loaded.accuracy > checked.precision())
    result.add_note(fmt::format("the target is only as accurate as {} here", name_of(loaded.accuracy)));
  return result;
}

/// A target may offer a way for only some of its ops. Returns those that the case then goes without.
Ways skip_ways_not_offered(Case& checked, const TargetInfo& info, const CheckOptions& options) {
  Ways missed;
  for (const Node& node : checked.nodes) {
    const auto op = info.ops.find(node.op);
    for (const Way way : info.ways) {
      if (op == info.ops.end() || !op->second.ways || op->second.ways->contains(way)) continue;
      const bool is_asked = way < Way::forward || options.ways.includes(way) || checked.ways.includes(way);
      const bool applies = is_asked && !checked.expect.error && (way != Way::alias || checked.wrt.size() > 1);
      if (checked.skipped.insert(way).second && applies && !options.skipped.contains(way)) missed.insert(way);
    }
  }
  return missed;
}

void add_closing_notes(const CaseCheck& state, Assessment& result) {
  for (const std::string& input : state.session.declared_writes)
    result.add_note(fmt::format("the op changes {} in place, and the framework knows it", input));
  for (const std::string& input : state.session.written_buffers)
    result.add_note(fmt::format("the forward pass writes to {}, which is not differentiated", input));
  std::vector<std::string_view> not_run;
  for (const Way way : state.not_run) not_run.push_back(name_of(way));
  if (!not_run.empty())
    result.add_note(fmt::format("not run, as the target does not offer it: {}", fmt::join(not_run, ", ")));
}

void add_input_value(const Case& checked, Finding& finding) {
  if (finding.kind != FindingKind::non_finite_gradient || !finding.entry || !finding.witness) return;
  const Case& shown = finding.witness->variant ? *finding.witness->variant : checked;
  const auto input = std::ranges::find(shown.input_names, finding.input) - shown.input_names.begin();
  const std::vector<Query>& queries = finding.witness->request.queries;
  if (input == std::ssize(shown.inputs) || queries.empty()) return;
  const Tensor values = edited(shown.inputs, queries[0].point)[input];
  const std::vector<Index>& index = finding.entry->index;
  if (!values.is_float() || std::ssize(index) != values.shape().rank()) return;
  Index flat = 0;
  for (int axis = 0; axis < values.shape().rank(); ++axis) flat = flat * values.shape()[axis] + index[axis];
  if (flat < values.size()) finding.input_value = values.floats()[flat];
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
  outcome.elements = checked.element_count();
  outcome.dtype = name_of(checked.precision());
  for (const int input : checked.wrt) outcome.wrt.push_back(checked.input_names[input]);
  outcome.notes = std::move(result.notes);
  if (outcome.verdict != Verdict::pass && checked.membership && !checked.membership->is_guess)
    outcome.notes.push_back("the sizes are " + describe_sizes(checked.membership->sizes));
  outcome.findings = std::move(result.findings);
  for (Finding& finding : outcome.findings) {
    if (const auto traits = checked.traits.find(finding.input);
        finding.entry && traits != checked.traits.end()) {
      if (traits->second.is_complex)
        finding.add_advice("the last index is 0 for a real part, and 1 for an imaginary one");
      if (const SparsePattern* const pattern = traits->second.pattern.get();
          pattern != nullptr && std::ssize(finding.entry->index) >= pattern->value_shape().rank() &&
          finding.entry->index[0] < pattern->count())
        finding.add_advice(fmt::format("the entry counts stored values, and lies at {}{}", finding.input,
                                       bracketed(pattern->place_of(finding.entry->index))));
      if (traits->second.domain)
        finding.add_advice(
            fmt::format("the entry is a slope within the domain {}", name_of(*traits->second.domain)));
    }
    add_input_value(checked, finding);
    for (const std::string& call : loaded.calls) finding.call += (finding.call.empty() ? "" : "; ") + call;
  }
  return outcome;
}

Outcome check_once(Case checked, Target& target, const CheckOptions& options) {
  Session session(target, options);
  const Clock::time_point began = Clock::now();
  Loaded loaded;
  const std::size_t inputs_given = checked.inputs.size();
  Assessment prepared = attempt([&] { return prepare(session, checked, loaded); });
  CaseCheck state(session, checked, options, loaded.accuracy);
  state.not_run = skip_ways_not_offered(checked, target.info(), options);
  Assessment& result = state.so_far = std::move(prepared);
  for (const Layer layer : layers_for(checked)) {
    if (!result.ends_the_check() && !state.cleared.contains(layer))
      result.absorb(attempt([&] { return layer(state); }));
  }
  if (!state.lost_together.empty() && result.findings.empty())
    result.add_doubt(state.lost_together +
                     " when several variations ran on one graph, but not in each alone");
  if (state.subject) excuse_undefined_point(checked, *state.subject, result, state.seed);
  if (session.sporadic) result.findings.push_back(*session.sporadic);
  if (session.mutation) result.absorb(assess(*session.mutation));
  add_closing_notes(state, result);
  explain_kernels_failure(checked, target.info(), result);
  for (Finding& finding : result.findings) {
    if (checked.inputs.size() > inputs_given && finding.witness && !finding.witness->variant)
      finding.witness->variant = std::make_shared<Case>(checked);
  }

  Outcome outcome = outcome_of(checked, std::move(result), loaded);
  outcome.ways = state.ways_run;
  outcome.is_empty = checked.crashes_only ||
                     (!checked.expect.error &&
                      std::ranges::none_of(checked.wrt, [&](int i) { return checked.inputs[i].size() > 0; }));
  outcome.bad_index = checked.input_with_bad_index();
  outcome.was_refused = state.was_refused;
  outcome.is_held = session.is_held;
  outcome.has_gradient = !std::ranges::all_of(state.base.claims, &Claim::is_zero);
  outcome.forward_calls = session.forward_calls;
  outcome.gradient_calls = session.gradient_calls;
  outcome.seconds = Seconds(Clock::now() - began).count();
  return outcome;
}

void fill_in_results(Session& session, Case& filled, DType accuracy, std::uint64_t seed) {
  Case free = filled;  // The spec gets the target's own gradient, whatever its domain.
  for (auto& traits : free.traits) traits.second.domain.reset();
  const Subject whole = on_target(session, free, accuracy);
  const Subject subject = without_outputs(whole, outputs_left_out(filled, whole));
  // The builtin target computes in float64; its results belong to the dtype of the case.
  const auto in_own_dtype = [&](const Tensor& t) {
    return t && t.is_float() && session.info().is_reference ? t.converted_to(filled.precision()) : t;
  };
  Tensors dys = subject.split(filled.dys ? given_weights(filled, subject) : subject.random_weights(seed));
  std::ranges::transform(dys, dys.begin(), in_own_dtype);
  Expectation expect{whole.outputs, {}, {}};
  std::ranges::transform(whole.outputs, expect.outputs->begin(), in_own_dtype);
  const Claims claims = filled.wrt.empty() ? Claims() : subject.gradient(subject.flatten_weights(dys));
  for (std::size_t place = 0; place < claims.size(); ++place) {
    if (!claims[place].is_absent()) expect.gradients[filled.wrt[place]] = in_own_dtype(claims[place].dense());
  }
  filled.dys = std::move(dys);
  filled.expect = std::move(expect);
}

bool throws(const Outcome& outcome) {
  return std::ranges::any_of(outcome.findings, [](const Finding& finding) {
    const bool has_run_too = finding.mistake == Mistake::circumstance && !finding.way;
    return !has_run_too &&
           (finding.kind == FindingKind::forward_throws || finding.kind == FindingKind::gradient_throws);
  });
}

/// Right code need not run in float64 if the spec did not ask for that, or the framework seldom sees it.
Outcome check_in_a_dtype_that_runs(const Case& given, Target& target, const CheckOptions& options) {
  Outcome outcome = check_once(given, target, options);
  const auto is_float64 = [](const Tensor& input) { return input.dtype() == DType::float64; };
  const bool may_narrow = target.info().prefers_float32 || !given.is_dtype_given;
  if (!may_narrow || !throws(outcome) || !target.info().runs_users_op(given) ||
      std::ranges::none_of(given.inputs, is_float64))
    return outcome;
  const auto narrow = std::make_shared<Case>(given);
  for (Tensor& input : narrow->inputs) input = is_float64(input) ? input.converted_to(DType::float32) : input;
  const std::string& thrown = outcome.findings[0].message;
  narrow->notes.push_back("the op does not run in float64, so it was checked in float32: " +
                          thrown.substr(0, thrown.find('\n')));
  Outcome second = check_once(*narrow, target, options);
  if (second.verdict == Verdict::unsupported) return outcome;
  for (Finding& finding : second.findings) {
    if (!finding.witness->variant) finding.witness->variant = narrow;
  }
  // With the same trouble in both, the one in the dtype that was asked for is shown.
  return throws(second) && second.findings[0].kind == outcome.findings[0].kind ? outcome : second;
}

}  // namespace

Outcome check_alone(const Case& given, Target& target, const CheckOptions& options) {
  Outcome outcome = check_in_a_dtype_that_runs(given, target, options);
  if (outcome.verdict == Verdict::fail && outcome.is_held) {
    // The op may undo its framework's convention, and the plain derivative is right too.
    Case literal = given;
    literal.is_literal = true;
    if (Outcome second = check_in_a_dtype_that_runs(literal, target, options);
        second.verdict == Verdict::pass)
      return second;
  }
  if (const std::optional<Case> symmetric = along_symmetric_directions(given, outcome)) {
    Outcome second = check_in_a_dtype_that_runs(*symmetric, target, options);
    if (second.verdict == Verdict::pass)
      return explain_symmetry(std::move(second), given, *symmetric, target, options);
    // The failure may be the op's convention, and so cannot stand.
    if (second.verdict == Verdict::inconclusive) return second;
  }
  return outcome;
}

Case evaluate(const Case& given, Target& target, const CheckOptions& options) {
  Case filled = given;
  Session session(target, options);
  const Assessment result = attempt([&] {
    if (filled.expect.error)
      return Assessment{.unsupported = adapt_to_target(filled, target.info()).value_or("")};
    Loaded loaded;
    Assessment prepared = prepare(session, filled, loaded);
    if (prepared.passed())
      fill_in_results(session, filled, loaded.accuracy, stable_hash(filled.name, options.seed));
    if (prepared.passed()) prepared.unsupported = session.other_meaning;
    return prepared;
  });
  if (result.passed()) return filled;
  const std::string cause = result.findings.empty() ? result.unsupported + result.doubt
                                                    : fmt::format("{}: {}", name_of(result.findings[0].kind),
                                                                  result.findings[0].message);
  throw InputError(fmt::format("cannot evaluate {}: {}", filled.name, cause), filled.line, "", filled.file);
}

}  // namespace gradcheck
