#include "fuzz/repro.h"

#include <cmath>

#include "checkers/case/reference.h"
#include "checkers/io/json_writer.h"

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

}  // namespace

std::optional<std::string> write_repro(const Failing& failing, Target& target) {
  const Finding& finding = failing.outcome.findings[0];
  const Witness& witness = *finding.witness;
  Case failed = witness.variant ? *witness.variant : failing.failed;
  adapt_to_target(failed, target.info());
  const bool rejects = failed.expect.error.has_value();
  const double expected = expected_of(finding);
  const bool looks_uninitialised = finding.entry && std::isfinite(finding.entry->got) &&
                                   finding.entry->got != 0 &&
                                   (std::abs(finding.entry->got) > 1e12 * (1 + std::abs(expected)) ||
                                    std::abs(finding.entry->got) < 1e-100);
  JsonOut assertion{{"kind", name_of(finding.kind)},
                    {"title", fmt::format("{} in {}", name_of(finding.kind), failing.outcome.description)},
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
  target.load(failed);
  return target.script(witness.request, dump_compact(assertion));
}

}  // namespace gradcheck
