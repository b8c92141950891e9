#include "fuzz/repro.h"

#include <cmath>

#include "checkers/case/reference.h"
#include "checkers/diagnosis/symptom.h"
#include "checkers/function/mishap.h"
#include "checkers/io/json_writer.h"
#include "fuzz/script_sequence.h"

namespace gradcheck {
namespace {

/// What the reference computes for a call that the target fails to make.
std::string reference_result(const Case& failed, const Request& request) {
  constexpr Index readable = 32;
  if (!failed.has_reference() || !failed.reference_op.empty() || !failed.surrogate_op.empty() ||
      failed.expect.error || request.mode > Mode::pullback || failed.element_count() > readable)
    return "";
  try {
    Tensors inputs = failed.inputs;
    Tensors wanted;
    for (const int i : request.wrt) wanted.push_back(inputs[i] = track(inputs[i]));
    Tensors results = run_reference(failed, inputs);
    if (request.order() == 1) {
      const Gradients gradients = backward(results, request.queries[0].dys, wanted);
      results.clear();
      for (const Gradient& gradient : gradients) results.push_back(gradient.dense());
    }
    std::string text;
    for (const Tensor& result : results) {
      text += text.empty() ? ": [" : ", [";
      for (Index i = 0; i < std::min(result.size(), readable); ++i)
        text += fmt::format("{}{:.6g}", i > 0 ? ", " : "", result.at(i));
      text += fmt::format("{}] of shape {}", result.size() > readable ? ", ..." : "", result.shape());
    }
    return text;
  } catch (const OpError&) {
    return "";
  }
}

/// Of the witness's sum, which may have more terms than the entry that the report shows.
double expected_of(const Finding& finding) {
  const Witness& witness = *finding.witness;
  const bool is_entry = finding.entry && (finding.mistake == Mistake::invalid_subgradient ||
                                          (witness.terms.size() == 1 && witness.terms[0].sign == 1));
  return is_entry ? finding.entry->expected : (witness.low + witness.high) / 2;
}

std::string expectation(const Case& failed, const Finding& finding, bool rejects) {
  const Witness& witness = *finding.witness;
  if (rejects)
    return witness.terms.empty() ? "an error"
                                 : fmt::format("an error, or {:.9g}", (witness.low + witness.high) / 2);
  if (finding.kind == FindingKind::mutates_input) return "unchanged inputs";
  if (finding.kind == FindingKind::nondeterministic) return "the same result each time";
  if (witness.shape) return fmt::format("shape {}", witness.shape->second);
  if (finding.entry) {
    const bool has_counterpart = !failed.reference_op.empty() || !failed.surrogate_op.empty();
    return fmt::format("{:.9g}{} (anything from {:.9g} to {:.9g})", expected_of(finding),
                       has_counterpart ? ", by " + finding.source : "", witness.low, witness.high);
  }
  return (witness.request.order() == 0 ? "the output" : "the gradient") +
         reference_result(failed, witness.request);
}

JsonOut assertion_of(const Case& failed, const Finding& finding) {
  const Witness& witness = *finding.witness;
  const bool rejects = failed.expect.error.has_value();
  const double expected = expected_of(finding);
  const bool looks_uninitialised = finding.entry && std::isfinite(finding.entry->got) &&
                                   finding.entry->got != 0 &&
                                   (std::abs(finding.entry->got) > 1e12 * (1 + std::abs(expected)) ||
                                    std::abs(finding.entry->got) < 1e-100);
  JsonOut assertion{{"kind", name_of(finding.kind)},
                    {"title", fmt::format("{} in {}", name_of(finding.kind), describe(failed))},
                    {"expectation", expectation(failed, finding, rejects)},
                    {"rejects", rejects},
                    {"input", finding.input},
                    {"garbage", looks_uninitialised},
                    {"terms", JsonOut::array()},
                    {"expected", json_number(expected)},
                    {"low", json_number(std::isinf(expected) ? expected : witness.low)},
                    {"high", json_number(std::isinf(expected) ? expected : witness.high)},
                    {"shape", nullptr}};
  for (const Term& term : witness.terms)
    assertion["terms"].push_back({{"tensor", term.tensor}, {"index", term.index}, {"sign", term.sign}});
  if (witness.shape)
    assertion["shape"] = {{"tensor", witness.shape->first}, {"shape", witness.shape->second.sizes()}};
  return assertion;
}

/// A forward pass, and a backward one if that goes through.
std::shared_ptr<Witness> plain_call(const Case& called, Target& target) {
  Request request{.queries = {Query()}};
  target.load(called);
  const Answer answer = std::move(target.run(request)[0]);
  if (answer.failure || called.wrt.empty() || !answer.complex_outputs.empty()) return witness_of(request);
  request.mode = Mode::pullback;
  request.wrt = called.wrt;
  for (const Tensor& output : answer.outputs)
    request.queries[0].dys.push_back(output.is_float() ? Tensor::filled(output.shape(), 1, output.dtype())
                                                       : Tensor());
  return witness_of(request);
}

/// Whether a failure that announces itself does so in its one call.
bool shows_at_once(const Case& failed, const Finding& finding, Target& target) try {
  target.refresh();
  target.load(failed);
  return target.run(finding.witness->request)[0].failure.has_value() && finding.kind != FindingKind::crash;
} catch (const TargetLost&) {
  return true;
}

/// The op's fault may strike while a script is being written.
template <class Work>
auto with_a_second_try(const Work& work) {
  try {
    return work();
  } catch (const TargetLost&) {
    return work();
  }
}

}  // namespace

std::optional<std::string> write_repro(const Failing& failing, Target& target) {
  Finding finding = failing.outcome.findings[0];
  Case failed = finding.witness->variant ? *finding.witness->variant : failing.failed;
  adapt_to_target(failed, target.info());
  const auto script_of = [&](const Case& called, const Finding& shown, const JsonOut& more) {
    JsonOut assertion = assertion_of(called, shown);
    assertion.update(more);
    return with_a_second_try([&] {
      target.load(called);
      return target.script(shown.witness->request, dump_compact(assertion));
    });
  };
  const bool is_crash = finding.kind == FindingKind::crash;
  const bool may_count_calls = target.history && target.info().runs_users_op(failed) &&
                               (is_crash || finding.kind == FindingKind::forward_throws ||
                                finding.kind == FindingKind::gradient_throws);
  if (!needs_history(finding) && (!may_count_calls || shows_at_once(failed, finding, target)))
    return script_of(failed, finding, JsonOut::object());

  if (is_crash && finding.witness->request.order() == 0)
    finding.witness = with_a_second_try([&] { return plain_call(failed, target); });
  Sequence sequence;
  for (const Earlier& earlier : finding.after.empty() ? std::vector<Earlier>() : failing.outcome.earlier) {
    Case called = *earlier.ran;
    adapt_to_target(called, target.info());
    const Finding call{.kind = FindingKind::crash,
                       .witness = with_a_second_try([&] { return plain_call(called, target); })};
    const std::optional<std::string> script = script_of(called, call, {{"part", sequence.earlier.size()}});
    if (!script) return std::nullopt;
    sequence.earlier.push_back(*script);
  }
  // A check makes many calls of each case, and a plugin gets each of them twice.
  constexpr Index least_calls = 100;
  sequence.rounds = 2 *
                    std::max(least_calls, failing.outcome.forward_calls + failing.outcome.gradient_calls) *
                    (std::ssize(sequence.earlier) + 1);
  const std::optional<std::string> last =
      script_of(failed, finding, {{"earlier", sequence.earlier}, {"rounds", sequence.rounds}});
  return last ? std::optional(in_one_process(sequence, *last)) : std::nullopt;
}

}  // namespace gradcheck
