#include "checkers/layers/index_reach.h"

namespace gradcheck {
namespace {

class BrokenRuleCheck {
 public:
  explicit BrokenRuleCheck(CaseCheck& check)
      : check_(check),
        case_(check.checked),
        broken_(*case_.broken_index_rule()),
        rule_(case_.index_rules.at(broken_.first)) {
    const auto reads_it = [&](const Node& node) {
      return std::ranges::count(node.arguments, broken_.first, &Node::Argument::slot) > 0;
    };
    const auto reader = std::ranges::find_if(case_.nodes, reads_it);
    if (reader == case_.nodes.end()) return;
    const OpSupport& support = check.session.info().ops.at(reader->op);
    const Index value = broken_.second.value;
    // Wrapping covers -size to -1. Further down, an index is simply out of range.
    const bool is_beyond_wrapping =
        value < -rule_.size && std::ranges::count(support.negative_index, IndexPolicy::wrap) > 0;
    policies_ = value < 0 && !is_beyond_wrapping ? support.negative_index : support.large_index;
    if (!rule_.policies.empty()) policies_ = rule_.policies;
    if (broken_.second.leaves_rows_out) policies_.clear();
  }

  Assessment run() {
    if (!check_.session.info().takes_bad_indices(case_) || !rule_.takes_bad_values())
      return {
          .unsupported =
              "the target documents an index out of range as undefined behaviour, so the case is not run"};
    const Request request{.queries = {Query()}};
    const Answer answer = std::move(check_.session.run(case_, request)[0]);
    if (answer.failure && answer.failure->kind == Failure::Kind::unsupported)
      return assess({*answer.failure, witness_of(request)});
    if (answer.failure && answer.failure->kind == Failure::Kind::forward_threw)
      return rejected(*answer.failure, request);
    if (rule_.is_guess)
      return {.unsupported = what() + ", and the op took it; if it is an index, say so with \"index_into\""};
    return accepted(answer, request);
  }

 private:
  [[nodiscard]] bool promises(IndexPolicy policy) const { return std::ranges::count(policies_, policy) > 0; }
  [[nodiscard]] bool promises_nothing() const {
    return policies_.empty() || promises(IndexPolicy::unspecified);
  }

  [[nodiscard]] std::string what() const {
    return describe(broken_.second, case_.input_names[broken_.first], case_.inputs[broken_.first], rule_);
  }

  /// The target's own answer for the nearest valid indices.
  Answer answer_when_repaired(IndexMode mode) {
    const auto valid = std::make_shared<Case>(case_);
    for (const auto& rule : case_.index_rules)
      valid->inputs[rule.first] = repaired(case_.inputs[rule.first], rule.second, mode);
    valid->expect = {};
    check_.variants.push_back(valid);
    try {
      return std::move(check_.session.run(*valid, {.queries = {Query()}})[0]);
    } catch (const CutShort& mishap) {
      if (mishap.witness) mishap.witness->variant = valid;
      throw;
    }
  }

  Assessment rejected(const Failure& failure, const Request& forward) {
    if (Assessment refusal = judge_refusal(check_, failure, forward); !refusal.passed()) return refusal;
    Assessment result{
        .notes = {"rejected as expected: " + failure.message.substr(0, failure.message.find('\n'))}};
    const auto can_be_repaired = [&](const auto& rule) {
      return rule.second.admits(case_.inputs[rule.first].shape());
    };
    if (!check_.session.info().standalone_backward || case_.wrt.empty() ||
        !std::ranges::all_of(case_.index_rules, can_be_repaired))
      return result;
    // A native backward pass can be called without its forward, and must check the indices itself.
    const Answer valid = answer_when_repaired(IndexMode::clamp);
    if (valid.failure) return result;
    Request request{Mode::pullback, case_.wrt, {}, false, true, {Query()}};
    for (const Tensor& output : valid.outputs)
      request.queries[0].dys.push_back(output.is_float() ? Tensor::filled(output.shape(), 1) : Tensor());
    const Answer answer = std::move(check_.session.run(case_, request)[0]);
    if (answer.failure && answer.failure->kind == Failure::Kind::unsupported)
      result.add_note("the backward pass was not given the bad index: " + answer.failure->message);
    if ((answer.failure && answer.failure->kind != Failure::Kind::unwritten_gradient) || promises_nothing() ||
        rule_.is_guess)
      return result;
    return Assessment::of(
        Finding{.kind = FindingKind::accepted_bad_index,
                .message = what() + ", and the forward pass rejects it, but the backward pass does not",
                .witness = witness_of(request)});
  }

  /// Whether the outputs are those for the index that wrapping or clamping leads to.
  bool behaves_as(IndexMode mode, const Tensors& outputs, Witness& witness) {
    const Answer valid = answer_when_repaired(mode);
    if (valid.failure || valid.outputs.size() != outputs.size()) return false;
    const double share = model::rerun_share(case_.precision());
    for (int k = 0; k < std::ssize(outputs); ++k) {
      if (valid.outputs[k].shape() != outputs[k].shape()) return false;
      for (Index i = 0; i < outputs[k].size(); ++i) {
        const double want = valid.outputs[k].at(i);
        const double bound = share * (1 + std::abs(want));
        if (!std::isfinite(want) || std::abs(outputs[k].at(i) - want) <= bound) continue;
        witness.terms = {{k, i}};
        witness.low = want - bound;
        witness.high = want + bound;
        return false;
      }
    }
    return true;
  }

  Assessment accepted(const Answer& answer, const Request& request) {
    Finding finding{.kind = FindingKind::accepted_bad_index,
                    .message = what() + ", but the op raised no error",
                    .witness = witness_of(request)};
    if (answer.failure && broken_.second.leaves_rows_out)
      return {.unsupported = "for offsets that leave rows out, " + answer.failure->message};
    if (answer.failure) return Assessment::of(std::move(finding));
    const std::string_view promiser = rule_.policies.empty() ? "the target" : "the spec's on_bad_index";
    finding.diagnosis = fmt::format("{} promises an error for such an index", promiser);
    const bool may_move_it = promises(IndexPolicy::wrap) || promises(IndexPolicy::clamp);
    if (rule_.is_offsets() && (promises_nothing() || may_move_it || promises(IndexPolicy::drop)))
      return gradient_follows_forward();  // Only the op knows what a moved offset leaves.
    if (promises_nothing()) return reaches_no_neighbour(answer.outputs, finding.message);
    for (const IndexMode mode : {IndexMode::wrap, IndexMode::clamp}) {
      if (!promises(mode == IndexMode::wrap ? IndexPolicy::wrap : IndexPolicy::clamp)) continue;
      if (behaves_as(mode, answer.outputs, *finding.witness)) return gradient_follows_forward();
      finding.diagnosis = fmt::format("{} says that it {} such an index, but the result is another", promiser,
                                      mode == IndexMode::wrap ? "wraps" : "clamps");
    }
    return promises(IndexPolicy::drop) ? reaches_no_neighbour(answer.outputs, finding.message)
                                       : Assessment::of(std::move(finding));
  }

  Assessment reaches_no_neighbour(const Tensors& outputs, const std::string& message) {
    Assessment result = gradient_follows_forward();
    const auto [input, violation] = broken_;
    const auto is_bad = [&](Index value) { return value < 0 || value > rule_.highest(); };
    if (!result.findings.empty() || case_.wrt.empty() || rule_.size == 0 ||
        std::ranges::count_if(case_.inputs[input].integers(), is_bad) > 1)
      return result;
    IndexReach reach(check_, input, violation.position, outputs);
    std::optional<Finding> found = reach.find_neighbour();
    for (const IndexMode mode : {IndexMode::wrap, IndexMode::clamp}) {
      if (!found && !promises_nothing())
        found = reach.find_use_as(repaired(case_.inputs[input], rule_, mode).integers()[violation.position]);
    }
    if (!found) return result;
    found->message = message;
    return Assessment::of(std::move(found));
  }

  Assessment gradient_follows_forward() {
    Assessment result;
    for (const Layer layer :
         {check_forward, check_constant_outputs, check_given_dy, check_presence, check_values}) {
      if (!result.ends_the_check()) result.absorb(attempt([&] { return layer(check_); }));
    }
    // An error from the backward pass is a late rejection, and so is a NaN that the forward pass fills in.
    const bool is_marked = check_.subject && !check_.subject->y_sizes.all_finite;
    std::erase_if(result.findings, [&](const Finding& finding) {
      return finding.kind == FindingKind::gradient_throws ||
             (is_marked && finding.kind == FindingKind::non_finite_gradient);
    });
    if (is_marked) result.doubt.clear();
    for (Finding& finding : result.findings) finding.add_advice(what() + ", and the forward pass took it");
    if (result.passed())
      result.add_note(what() + "; the op took it, and gave no gradient that disagrees with its forward pass");
    return result;
  }

  CaseCheck& check_;
  const Case& case_;
  std::pair<int, Violation> broken_;  ///< The input, and its bad value.
  const IndexRule& rule_;
  std::vector<IndexPolicy> policies_;
};

}  // namespace

Assessment check_broken_index_rule(CaseCheck& check) { return BrokenRuleCheck(check).run(); }

}  // namespace gradcheck
