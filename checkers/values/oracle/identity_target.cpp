#include "checkers/values/oracle/identity_target.h"

#include "checkers/io/input_error.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {

IdentityTarget::IdentityTarget(const Case& checked, Tensors outputs, const std::string& key)
    : outputs_(std::move(outputs)) {
  info_.name = "identity";
  info_.order = 2;
  info_.is_reference = info_.thread_safe = true;
  std::vector<Node::Argument> open = checked.nodes[0].arguments;
  for (const Tensor& output : outputs_) {
    const auto source = std::ranges::find_if(open, [&](const Node::Argument& argument) {
      const Tensor& input = checked.inputs[argument.slot];
      return input.is_float() && input.shape() == output.shape();
    });
    if (output.is_float() && source == open.end()) {
      throw InputError(
          fmt::format("identity needs a float input for each output, but output {} has the shape {}, "
                      "and no input that is left has it",
                      sources_.size(), output.shape()),
          checked.line, key, checked.file);
    }
    sources_.push_back(output.is_float() ? source->slot : -1);
    if (output.is_float()) open.erase(source);
  }
}

Loaded IdentityTarget::load(const Case& loaded) {
  case_ = &loaded;
  return {};
}

Answer IdentityTarget::answer(const Request& request, const Query& query) const {
  Answer result;
  const Tensors inputs = edited(case_->inputs, query.point);
  for (std::size_t k = 0; k < sources_.size(); ++k)
    result.outputs.push_back(sources_[k] < 0 ? outputs_[k] : inputs[sources_[k]]);
  if (request.order() == 0) return result;
  for (const int input : request.wrt) {
    Tensor sum;
    for (std::size_t k = 0; request.order() == 1 && k < sources_.size(); ++k) {
      if (sources_[k] == input) sum = sum ? zip(sum, query.dys[k], std::plus()) : query.dys[k];
    }
    result.gradients.push_back(sum ? Gradient(sum) : Gradient());
  }
  for (std::size_t k = 0; request.order() == 2 && k < sources_.size(); ++k) {
    const auto place = std::ranges::find(request.wrt, sources_[k]) - request.wrt.begin();
    result.gradients.push_back(place < std::ssize(request.wrt) ? Gradient(query.ddxs[place]) : Gradient());
  }
  return result;
}

std::vector<Answer> IdentityTarget::run(const Request& request) {
  std::vector<Answer> answers;
  answers.reserve(request.queries.size());
  for (const Query& query : request.queries) answers.push_back(answer(request, query));
  return answers;
}

}  // namespace gradcheck
