#include "checkers/targets/plugin/kernel_pass.h"

#include <cmath>

#include "checkers/case/reference.h"
#include "checkers/error_model.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

double largest_term(const Tensor& tensor) {
  double largest = 0;
  for (Index i = 0; tensor && i < tensor.size(); ++i) {
    if (std::isfinite(tensor.at(i))) largest = std::max(largest, std::abs(tensor.at(i)));
  }
  return largest;
}

}  // namespace

void KernelPass::forward(const Point& point) {
  Tensors slots = edited(case_.inputs, point);
  needed_.resize(slots.size());
  for (const int input : request_.wrt) needed_[input] = true;
  for (const Node& node : case_.nodes) {
    const Step& step = steps_.emplace_back(Step{&kernels_.at(node.op), arguments_of(node, slots)});
    if (request_.skips_forward && step.kernel->has(GRADCHECK_SAVES_STATE)) {
      answer.failure =
          Failure{Failure::Kind::unsupported, "its backward pass needs what the forward pass saves"};
      return;
    }
    KernelCall& call = *calls_.emplace_back(std::make_unique<KernelCall>(
        *step.kernel, node, step.arguments, placement_, case_.far ? &*case_.far : nullptr));
    if ((answer.failure = call.describe_outputs())) return;
    if (request_.skips_forward) {
      call.skip_forward();
    } else if ((answer.failure = call.forward())) {
      return;
    }
    answer.outputs = call.outputs();
    if (!node.outs.empty() && node.outs.size() != answer.outputs.size()) {
      answer.failure =
          Failure{Failure::Kind::unsupported, fmt::format("{} has {} outputs, but the graph names {}",
                                                          node.op, answer.outputs.size(), node.outs.size())};
      return;
    }
    for (const Tensor& output : answer.outputs) {
      slots.push_back(output);
      needed_.push_back(output.is_float());
    }
  }
}

void KernelPass::backward(const Tensors& dys) {
  if (answer.failure) return;
  // Reverse mode over the nodes: each takes its outputs' sums off the end.
  Tensors sums(needed_.size() - answer.outputs.size());
  sums.insert(sums.end(), dys.begin(), dys.end());
  sums.resize(needed_.size());
  for (std::size_t n = calls_.size(); n-- > 0;) {
    const std::vector<Node::Argument>& arguments = case_.nodes[n].arguments;
    Step& step = steps_[n];
    step.dys.assign(sums.end() - calls_[n]->raw().output_count, sums.end());
    sums.resize(sums.size() - step.dys.size());
    step.wanted.resize(arguments.size());
    for (std::size_t k = 0; k < arguments.size(); ++k) step.wanted[k] = needed_[arguments[k].slot];
    if ((answer.failure = calls_[n]->backward(step.dys, step.wanted))) return;
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      Tensor& sum = sums[arguments[k].slot];
      if (step.wanted[k]) sum = sum ? sum + calls_[n]->gradient(k) : calls_[n]->gradient(k);
    }
  }
  answer.gradients.clear();
  for (const int input : request_.wrt) answer.gradients.emplace_back(sums[input]);
}

void KernelPass::push_forward(const Tensors& tangents) {
  if (answer.failure) return;
  Tensors slots(case_.inputs.size());
  for (std::size_t place = 0; place < tangents.size(); ++place) slots[request_.wrt[place]] = tangents[place];
  for (std::size_t n = 0; n < calls_.size(); ++n) {
    if ((answer.failure = calls_[n]->push_forward(arguments_of(case_.nodes[n], slots)))) return;
    std::ranges::copy(calls_[n]->output_tangents(), std::back_inserter(slots));
  }
  for (const Tensor& tangent : calls_.back()->output_tangents()) answer.gradients.emplace_back(tangent);
}

void KernelPass::check_accumulation() {
  for (std::size_t n = 0; n < steps_.size() && !answer.failure && !request_.skips_forward; ++n) {
    if (steps_[n].kernel->has(GRADCHECK_ADDS_GRADIENTS)) answer.failure = find_overwritten_gradient(n);
  }
}

std::optional<Failure> KernelPass::find_overwritten_gradient(std::size_t node) const {
  const Step& step = steps_[node];
  Tensors from_zero;
  double largest = 1;
  for (std::size_t k = 0; k < step.arguments.size(); ++k)
    largest = std::max(largest, largest_term(from_zero.emplace_back(calls_[node]->gradient(k))));
  for (const Tensor& dy : step.dys) largest = std::max(largest, largest_term(dy));
  const double start = std::exp2(std::ceil(std::log2(model::start_over_largest_term * largest)));
  if (!(2 * start < largest_finite(case_.precision()))) return std::nullopt;

  // With a forward pass of its own, since a backward pass may use up what was saved.
  KernelCall again(*step.kernel, case_.nodes[node], step.arguments, placement_);
  std::optional<Failure> failure = again.describe_outputs();
  if (!failure) failure = again.forward();
  if (!failure) failure = again.backward(step.dys, step.wanted, start);
  for (std::size_t k = 0; k < from_zero.size() && !failure; ++k) {
    const Tensor sum = again.gradient(k);
    const double allowed =
        start *
        std::min(model::most_lost_start, model::lost_start_roundings * std::sqrt(epsilon(case_.precision())));
    for (Index i = 0; sum && i < sum.size() && !failure; ++i) {
      const double expected = start + from_zero[k].at(i);
      if (!std::isfinite(expected) || std::abs(sum.at(i) - expected) <= allowed) continue;
      failure = Failure{
          Failure::Kind::unwritten_gradient,
          fmt::format("the backward pass does not add into d{}{}, as the kernel declares: it held {}, "
                      "the gradient is {:.6g}, and it became {:.6g}",
                      case_.nodes[node].arguments[k].parameter, bracketed(sum.shape().coordinates(i)), start,
                      from_zero[k].at(i), sum.at(i))};
    }
  }
  return failure;
}

std::vector<std::string> KernelPass::mutated() const {
  std::vector<std::string> names;
  for (const auto& call : calls_) std::ranges::copy(call->mutated(), std::back_inserter(names));
  return names;
}

}  // namespace gradcheck
