#include <cmath>

#include "checkers/case/reference.h"
#include "checkers/layers/layers.h"

namespace gradcheck {
namespace {

struct Refusal {
  const Node* node;
  ErrorKind kind;
  std::string message;
  bool is_negative_index;
};

std::optional<Refusal> reference_refusal(const Case& checked) {
  Tensors slots = checked.inputs;
  for (const Node& node : checked.nodes) {
    if (node.reference == nullptr) break;
    try {
      run_node(node, slots);
    } catch (const OpError& error) {
      return Refusal{&node, error.kind(), error.what(), error.is_negative_index};
    }
  }
  return std::nullopt;
}

std::optional<Tensors> reference_outputs(const Case& checked, IndexMode mode) {
  try {
    return checked.has_reference() ? std::optional(run_reference(checked, checked.inputs, mode))
                                   : std::nullopt;
  } catch (const OpError&) {
    return std::nullopt;
  }
}

/// The first entry that differs. Where an index is dropped, a framework may fill in NaN for our zero.
std::optional<Term> first_difference(const Tensors& got, const Tensors& expected, double eps,
                                     bool nan_fills) {
  for (int k = 0; k < std::ssize(expected); ++k) {
    if (k >= std::ssize(got) || got[k].shape() != expected[k].shape()) return Term{k, -1};
    for (Index i = 0; i < expected[k].size(); ++i) {
      const double a = got[k].at(i);
      const double b = expected[k].at(i);
      const bool saturated = std::isinf(b) && std::abs(a) > model::saturated_result;
      if (!(a == b || saturated || std::abs(a - b) <= std::sqrt(eps) * (1 + std::abs(b)) ||
            (std::isnan(a) && (nan_fills || std::isnan(b)))))
        return Term{k, i};
    }
  }
  return std::nullopt;
}

class RejectionCheck {
 public:
  explicit RejectionCheck(CaseCheck& check)
      : check_(check), session_(check.session), case_(check.checked), refusal_(reference_refusal(case_)) {
    if (!refusal_ || refusal_->kind != ErrorKind::index_out_of_range) return;
    const OpSupport& support = session_.info().ops.at(refusal_->node->op);
    const bool negative = refusal_->is_negative_index;
    policies_ = negative ? support.negative_index : support.large_index;
    // Wrapping covers -size to -1. Further down, an index is simply out of range.
    if (negative && promises(IndexPolicy::wrap) && !reference_outputs(case_, IndexMode::wrap))
      policies_ = support.large_index;
    if (policies_.empty()) policies_ = {IndexPolicy::unspecified};
    const auto broken = case_.broken_index_rule();
    if (broken && !case_.index_rules.at(broken->first).policies.empty())
      policies_ = case_.index_rules.at(broken->first).policies;
  }

  Assessment run() {
    if (promises(IndexPolicy::undefined))
      return {
          .unsupported =
              "the target documents an index out of range as undefined behaviour, so the case is not run"};
    const Request request{.layouts = case_.layouts, .queries = {Query()}};
    const Answer answer = std::move(session_.run(case_, request)[0]);
    if (!answer.other_meaning.empty()) return {.unsupported = answer.other_meaning};
    if (answer.failure && answer.failure->kind == Failure::Kind::unsupported)
      return assess({*answer.failure, witness_of(request)});
    if (answer.failure && answer.failure->kind == Failure::Kind::forward_threw)
      return rejected(*answer.failure, request);
    return accepted(answer, request);
  }

 private:
  [[nodiscard]] bool promises(IndexPolicy policy) const {
    return std::ranges::find(policies_, policy) != policies_.end();
  }

  Assessment rejected(const Failure& failure, const Request& request) {
    if (failure.error && failure.error != case_.expect.error) {
      return Assessment::of(Finding{
          .kind = FindingKind::forward_throws,
          .message = fmt::format("the error is {} ({}), but the spec expects {}", name_of(*failure.error),
                                 failure.message, name_of(*case_.expect.error)),
          .witness = witness_of(request)});
    }
    if (!refusal_ && case_.has_reference()) return assess({failure, witness_of(request)});
    Assessment result = judge_refusal(check_, failure, request);
    if (!result.passed()) return result;
    if (session_.info().standalone_backward && !policies_.empty()) result = check_backward();
    if (!result.passed()) return result;
    result.add_note("rejected as expected: " + failure.message.substr(0, failure.message.find('\n')));
    return result;
  }

  /// A native backward pass can be called without its forward, and must check the indices itself.
  Assessment check_backward() {
    const std::optional<Tensors> outputs = reference_outputs(case_, IndexMode::drop);
    if (!outputs || case_.wrt.empty()) return {};
    Request request{Mode::pullback, case_.wrt, {}, false, true, {Query()}};
    for (const Tensor& output : *outputs)
      request.queries[0].dys.push_back(output.is_float() ? Tensor::filled(output.shape(), 1) : Tensor());
    const Answer answer = std::move(session_.run(case_, request)[0]);
    if (answer.failure && answer.failure->kind != Failure::Kind::unwritten_gradient) return {};
    return Assessment::of(Finding{
        .kind = FindingKind::accepted_bad_index,
        .message = refusal_->message + ", and the forward pass rejects it, but the backward pass does not",
        .witness = witness_of(request)});
  }

  Assessment accepted(const Answer& answer, const Request& request) {
    Finding finding{.kind = FindingKind::accepted_bad_index, .witness = witness_of(request)};
    if (policies_.empty()) {
      if (refusal_ && !session_.info().is_reference) {
        return {.unsupported = fmt::format("the target accepts arguments that the catalogue "
                                           "refuses ({}), and promises no error for them",
                                           refusal_->message)};
      }
      if (case_.expect.error != ErrorKind::index_out_of_range) finding.kind = FindingKind::wrong_forward;
      finding.message =
          fmt::format("the spec expects {}, but the op accepted the case", name_of(*case_.expect.error));
      return Assessment::of(std::move(finding));
    }
    const double eps = epsilon(less_precise(case_.precision(), DType::float32));
    finding.message = refusal_->message + ", but the op raised no error";
    constexpr std::array<std::tuple<IndexPolicy, IndexMode, std::string_view>, 4> behaviours{
        {{IndexPolicy::wrap, IndexMode::wrap, "wraps"},
         {IndexPolicy::clamp, IndexMode::clamp, "clamps"},
         {IndexPolicy::drop, IndexMode::drop, "drops"},
         {IndexPolicy::unspecified, IndexMode::drop, "drops"}}};
    for (const auto& [policy, mode, verb] : behaviours) {
      const std::optional<Tensors> expected =
          promises(policy) ? reference_outputs(case_, mode) : std::nullopt;
      if (!expected && promises(policy) && policy != IndexPolicy::unspecified) {
        return {.unsupported = fmt::format(
                    "the target documents that it {} a bad index, which has no meaning for this case", verb)};
      }
      if (!expected) continue;
      const std::optional<Term> difference =
          answer.failure ? Term{0, -1}
                         : first_difference(answer.outputs, *expected, eps, mode == IndexMode::drop);
      if (!difference) {
        Assessment result;
        result.add_note(fmt::format(
            "the target {} the bad index{}", verb,
            policy == IndexPolicy::unspecified ? ", which touches no other element" : ", as it documents"));
        return result;
      }
      finding.diagnosis =
          policy == IndexPolicy::unspecified
              ? "it silently reads or writes another element"
              : fmt::format("the target documents that it {} such an index, but the result is another", verb);
      if (difference->index < 0) continue;
      const double want = (*expected)[difference->tensor].at(difference->index);
      finding.witness->terms = {*difference};
      finding.witness->low = want - std::sqrt(eps) * (1 + std::abs(want));
      finding.witness->high = want + std::sqrt(eps) * (1 + std::abs(want));
    }
    if (finding.diagnosis.empty() && promises(IndexPolicy::raise))
      finding.diagnosis = "the target promises an error for such an index";
    return Assessment::of(std::move(finding));
  }

  CaseCheck& check_;
  Session& session_;
  const Case& case_;
  std::optional<Refusal> refusal_;
  std::vector<IndexPolicy> policies_;  ///< Empty unless the reference finds an index out of range.
};

}  // namespace

Assessment judge_refusal(CaseCheck& check, const Failure& failure, const Request& request) {
  const Case& checked = check.checked;
  if (failure.is_slip) {
    Assessment result = assess({failure, witness_of(request)});
    result.findings[0].add_advice(
        "this is a mistake in the code or the spec, and not the error that is expected");
    return result;
  }
  check.was_refused = true;
  if (checked.expect.error != ErrorKind::index_out_of_range || !check.session.info().runs_users_op(checked))
    return {};
  // An op that says the same with good indices has not looked at them.
  const auto valid = std::make_shared<Case>(checked);
  bool is_other = false;
  for (int i = 0; i < std::ssize(checked.inputs); ++i) {
    const Tensor& input = checked.inputs[i];
    const auto rule = checked.index_rules.find(i);
    if (rule != checked.index_rules.end() && !rule->second.admits(input.shape())) return {};
    if (rule != checked.index_rules.end()) valid->inputs[i] = repaired(input, rule->second, IndexMode::clamp);
    if (checked.index_rules.empty() && is_integer(input.dtype()) && !check.session.info().unsafe_memory)
      valid->inputs[i] = Tensor::zeros(input.shape(), input.dtype());
    is_other = is_other || !identical(valid->inputs[i], input);
  }
  const auto is_empty = [](const Tensor& input) { return input.size() == 0; };
  if (!is_other || std::ranges::any_of(checked.inputs, is_empty)) return {};
  check.variants.push_back(valid);
  try {
    const std::optional<Failure> again = check.session.run(*valid, {.queries = {Query()}})[0].failure;
    if (!again || again->message != failure.message) return {};
  } catch (const CutShort& mishap) {
    if (mishap.witness) mishap.witness->variant = valid;
    throw;
  }
  return {.doubt =
              "the op raises the same error for valid indices, so the bad one was not what it refused: " +
              failure.message};
}

Assessment check_bad_input(CaseCheck& check) {
  const Case& checked = check.checked;
  const auto broken = checked.broken_index_rule();
  // Offsets that leave rows out need no refusal, unless the spec expects one.
  if (!checked.has_reference() && broken && !reference_refusal(checked) &&
      !(broken->second.leaves_rows_out && checked.expect.error))
    return check_broken_index_rule(check);
  return RejectionCheck(check).run();
}

}  // namespace gradcheck
