#include "checkers/case/generator.h"
#include "checkers/case/reference.h"
#include "checkers/function/on_target.h"
#include "checkers/layers/layers.h"

namespace gradcheck {
namespace {

bool mixes_float_dtypes(const Case& checked) {
  return std::ranges::any_of(checked.float_inputs(),
                             [&](int i) { return checked.inputs[i].dtype() != checked.precision(); });
}

/// Whether a framework's own op, which threw, merely lacks a kernel for half or mixed precision.
bool runs_in_another_dtype(Session& session, const Case& checked) {
  if (session.info().runs_users_op(checked) ||
      (checked.precision() <= DType::float32 && !mixes_float_dtypes(checked)))
    return false;
  Case plain = checked;
  convert_floats(plain, DType::float32);
  const bool runs = !session.run(plain, {.queries = {Query()}})[0].failure;
  session.load(checked);
  return runs;
}

/// One node of a graph as a case of its own, at the given arguments.
Case node_alone(const Node& node, const Tensors& slots) {
  Case alone;
  alone.inputs = arguments_of(node, slots);
  alone.nodes = {node};
  alone.nodes[0].outs.clear();
  for (Node::Argument& argument : alone.nodes[0].arguments) {
    argument.slot = static_cast<int>(alone.input_names.size());
    alone.input_names.push_back(argument.parameter);
  }
  return alone;
}

bool is_another_convention(const Node& node, const Tensors& arguments, const Tensors& expected,
                           const Tensors& outputs) {
  const auto alike = [](const Tensor& a, const Tensor& b) {
    return a.shape() == b.shape() && a.is_float() == b.is_float();
  };
  return node.reference->also_accepts && std::ranges::equal(expected, outputs, alike) &&
         node.reference->also_accepts(Call(node.reference->signature, arguments, node.attributes), expected,
                                      outputs);
}

/// Whether the outputs differ from the reference's only where that is open to convention, as with repeated
/// writes. A graph is run node by node on the target, and each node must be right for what it was given.
bool follows_another_convention(CaseCheck& check, const Tensors& expected) {
  const Case& checked = check.checked;
  const Subject& subject = *check.subject;
  if (checked.nodes.size() == 1)
    return is_another_convention(checked.nodes[0], arguments_of(checked.nodes[0], checked.inputs), expected,
                                 subject.outputs);
  if (std::ranges::none_of(checked.nodes,
                           [](const Node& node) { return static_cast<bool>(node.reference->also_accepts); }))
    return false;
  Tensors slots = checked.inputs;
  bool is_open = false;
  for (const Node& node : checked.nodes) {
    const Case& alone = *check.variants.emplace_back(std::make_shared<const Case>(node_alone(node, slots)));
    Subject part = on_target(check.session, alone, check.accuracy);
    part.rounding.precision = less_precise(part.precision(), subject.precision());
    ValueCheck values(check.session, alone, check.options, check.seed);
    if (!values.compare_outputs(part).findings.empty()) {
      if (!is_another_convention(node, alone.inputs, values.in_library(part).outputs, part.outputs))
        return false;
      is_open = true;
    }
    if (&node == &checked.nodes.back())
      return is_open && std::ranges::equal(part.outputs, subject.outputs, identical);
    slots.insert(slots.end(), part.outputs.begin(), part.outputs.end());
  }
  return false;
}

Assessment compare_with_reference(CaseCheck& check) {
  Subject& subject = *check.subject;
  const DType precision = subject.precision();
  Assessment result = check.values.compare_outputs(subject);
  // A framework's own constants are not the spec's to dictate; the user's are.
  if (subject.precision() != precision && !subject.info().runs_users_op(check.checked))
    check.accuracy = subject.precision();
  if (result.findings.empty() || !follows_another_convention(check, check.values.in_library(subject).outputs))
    return result;
  check.values.forget_oracle();
  return {.notes = {"the target resolves ties or repeated writes in its own way, so its gradient is judged "
                    "by its own forward pass"}};
}

Assessment run_and_compare(CaseCheck& check) {
  const Case& checked = check.checked;
  const TargetInfo& info = check.session.info();
  try {
    check.subject = on_target(check.session, checked, check.accuracy);
  } catch (const CallFailed& mishap) {
    if (mishap.failure.kind != Failure::Kind::forward_threw || !runs_in_another_dtype(check.session, checked))
      return assess(mishap);
    return {.unsupported = mixes_float_dtypes(checked)
                               ? "the target refuses float inputs of different dtypes; give each the same "
                                 "\"dtype\", or use --dtype"
                               : fmt::format("the target has no {} for {}", name_of(checked.precision()),
                                             checked.op_label())};
  }
  if (!checked.reference_op.empty()) return check.values.compare_outputs(*check.subject);
  if (const std::string& reason = check.session.other_meaning; !reason.empty()) {
    // The spec's numbers belong to the catalogue's meaning, and cannot be confirmed.
    if (checked.expect.outputs || !checked.expect.gradients.empty() || checked.dys)
      return {.unsupported = reason};
    return {.notes = {reason + ", so its gradient is judged by its own forward pass"}};
  }
  return checked.has_reference() && !info.is_reference ? compare_with_reference(check) : Assessment();
}

}  // namespace

Assessment check_forward(CaseCheck& check) {
  Assessment result = run_and_compare(check);
  result.absorb({.doubt = check.session.doubt, .notes = check.session.notes});
  return result;
}

}  // namespace gradcheck
