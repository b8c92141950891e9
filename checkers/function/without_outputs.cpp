#include "checkers/function/without_outputs.h"

namespace gradcheck {
namespace {

Tensors blanked(Tensors outputs, const std::vector<int>& left_out) {
  for (const int k : left_out) {
    if (k < std::ssize(outputs)) outputs[k] = Tensor::zeros({0}, DType::int64);
  }
  return outputs;
}

class WithoutOutputs : public Wrapper {
 public:
  WithoutOutputs(const Subject& whole, std::vector<int> left_out)
      : Wrapper(whole.function), left_out_(std::move(left_out)) {
    for (const int k : left_out_)
      zeros_.push_back(Tensor::zeros(whole.outputs[k].shape(), whole.outputs[k].dtype()));
  }

  [[nodiscard]] std::vector<Answer> run(Request request) const override {
    lower(request);
    std::vector<Answer> answers = Wrapper::run(std::move(request));
    for (Answer& answer : answers) answer.outputs = blanked(std::move(answer.outputs), left_out_);
    return answers;
  }

  void restate(Witness& witness) const override {
    lower(witness.request);
    Wrapper::restate(witness);
  }

  [[nodiscard]] Subject twin(Session& session, const Case& other) const override {
    const Subject whole = Wrapper::twin(session, other);
    return left_out_.back() < std::ssize(whole.outputs) ? without_outputs(whole, left_out_) : whole;
  }

 private:
  void lower(Request& request) const {
    if (request.mode == Mode::values || request.mode == Mode::pushforward) return;
    request.manner.unused.insert(request.manner.unused.end(), left_out_.begin(), left_out_.end());
    for (Query& query : request.queries) {
      for (std::size_t k = 0; k < left_out_.size(); ++k) query.dys[left_out_[k]] = zeros_[k];
    }
  }

  std::vector<int> left_out_;  ///< Ascending.
  Tensors zeros_;
};

}  // namespace

Subject without_outputs(const Subject& whole, const std::vector<int>& left_out) {
  if (left_out.empty()) return whole;
  return {std::make_shared<WithoutOutputs>(whole, left_out), whole, blanked(whole.outputs, left_out),
          whole.rounding};
}

}  // namespace gradcheck
