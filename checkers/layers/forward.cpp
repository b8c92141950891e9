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
        values[i] = round_to(argument.at(i), argument.is_float() ? subject.precision() : DType::float64);
      std::erase_if(values, [](double v) { return std::isnan(v); });
      std::sort(values.begin(), values.end());
      if (std::adjacent_find(values.begin(), values.end()) != values.end()) return true;
    }
    run_node(node, slots);
  }
  return false;
}

Assessment compare_with_reference(CaseCheck& check) {
  Subject& subject = *check.subject;
  Assessment result;
  WideTwin reference = check.values.make_reference(subject);
  std::optional<Finding> finding = reference.compare_outputs(subject, subject.precision());
  if (finding && subject.precision() == DType::float64 &&
      !reference.compare_outputs(subject, DType::float32)) {
    result.add_note(
        "the float64 outputs are only as accurate as float32, so the gradient is checked to that precision");
    subject.rounding.precision = DType::float32;
    // A framework's own constants are not the spec's to dictate; the user's are.
    if (!subject.info().runs_users_op(check.checked)) check.accuracy = DType::float32;
  } else if (finding && follows_another_convention(check.checked, subject, reference.exact.outputs)) {
    result.add_note(
        "the target resolves ties or repeated writes in its own way, so its gradient is judged by its own "
        "forward pass");
    return result;
  } else if (finding) {
    result.findings.push_back(std::move(*finding));
  }
  check.values.adopt(std::move(reference));
  return result;
}

}  // namespace

Assessment check_forward(CaseCheck& check) {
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
  return checked.has_reference() && !info.is_reference ? compare_with_reference(check) : Assessment();
}

}  // namespace gradcheck
