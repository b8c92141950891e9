#include "checkers/targets/builtin.h"

#include "checkers/case/reference.h"

namespace gradcheck {

const TargetInfo& BuiltinTarget::info() {
  static const TargetInfo described = [] {
    using enum DType;
    TargetInfo info;
    info.name = "builtin";
    info.version = GRADCHECK_VERSION;
    info.dtypes = {float64, float32, float16, bfloat16, int32, int64, boolean, int8, uint8, int16, uint32};
    info.order = 2;
    info.ways = {Way::forward};
    info.is_reference = info.thread_safe = true;
    for (const Op& op : catalogue())
      info.ops[op.name()] = {"", false, {}, {IndexPolicy::raise}, {IndexPolicy::raise}};
    return info;
  }();
  return described;
}

Loaded BuiltinTarget::load(const Case& loaded) {
  case_ = &loaded;
  base_.reset();
  return {};
}

BuiltinTarget::Tape BuiltinTarget::record_tape(Tensors inputs) const {
  for (Tensor& input : inputs) {
    if (input.is_float()) input = track(input.converted_to(DType::float64));
  }
  Tensors outputs = run_reference(*case_, inputs);
  return {std::move(inputs), std::move(outputs)};
}

const BuiltinTarget::Tape& BuiltinTarget::base_tape() {
  const std::lock_guard lock(mutex_);
  if (!base_) base_ = record_tape(case_->inputs);
  return *base_;
}

/// Edits a scratch copy and undoes the edits, so that a batch of points costs one copy of an input.
Tensors BuiltinTarget::forward_in_place(Tensors& scratch, const Point& point) const {
  const auto write = [&](const Edit& edit, bool undo) {
    Tensor& copy = scratch[edit.input];
    const Tensor& original = case_->inputs[edit.input];
    if (!copy) copy = original.copy();
    for (Index k = 0; k < edit.indices.size(); ++k) {
      const Index i = edit.indices.integers()[k];
      copy.writable_floats()[i] = undo ? original.floats()[i] : edit.values.floats()[k];
    }
  };
  Tensors inputs = case_->inputs;
  for (const Edit& edit : point) {
    if (edit.indices) write(edit, false);
    // Taken out while in use: if the op throws, no edited copy is left for the next point.
    inputs[edit.input] = edit.indices ? std::exchange(scratch[edit.input], {}) : edit.values;
  }
  Tensors outputs = run_reference(*case_, inputs);
  for (const Edit& edit : point) {
    if (!edit.indices || inputs[edit.input].is_shared()) continue;  // An output may be a view of it.
    scratch[edit.input] = std::move(inputs[edit.input]);
    write(edit, true);
  }
  return outputs;
}

void BuiltinTarget::differentiate(const Request& request, const Query& query, Answer& answer) {
  const Tape tape = query.point.empty() ? base_tape() : record_tape(edited(case_->inputs, query.point));
  for (const Tensor& output : tape.outputs) answer.outputs.push_back(output.detached());
  if (request.order() == 0) return;
  Tensors wanted;
  for (const int input : request.wrt) wanted.push_back(tape.inputs[input]);
  if (request.mode == Mode::pushforward) {
    for (const Tensor& tangent : push_forward(tape.outputs, wanted, query.tangents))
      answer.gradients.push_back(tangent ? Gradient(tangent) : Gradient());
    return;
  }
  if (request.order() == 1) {
    answer.gradients = backward(tape.outputs, query.dys, wanted);
    return;
  }
  Tensors dys = query.dys;
  for (Tensor& dy : dys) dy = dy ? track(dy) : dy;
  Tensors gradients;
  for (const Gradient& gradient : backward(tape.outputs, dys, wanted, Differentiable::yes))
    gradients.push_back(gradient.dense());
  for (const Tensor& dy : dys) wanted.push_back(dy ? dy : track(Tensor::zeros({})));
  answer.gradients = backward(gradients, query.ddxs, wanted);
}

std::vector<Answer> BuiltinTarget::run(const Request& request) {
  std::vector<Answer> answers(request.queries.size());
  Tensors scratch(case_->inputs.size());
  for (std::size_t k = 0; k < answers.size(); ++k) {
    const Query& query = request.queries[k];
    try {
      if (request.order() == 0 && !query.point.empty()) {
        answers[k].outputs = forward_in_place(scratch, query.point);
      } else {
        differentiate(request, query, answers[k]);
      }
    } catch (const OpError& error) {
      const bool in_forward = answers[k].outputs.empty();
      answers[k].failure = Failure{in_forward ? Failure::Kind::forward_threw : Failure::Kind::gradient_threw,
                                   error.what(), "", error.kind()};
    }
  }
  return answers;
}

}  // namespace gradcheck
