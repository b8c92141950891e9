#include "checkers/function/on_target.h"

#include "checkers/function/on_domains.h"

namespace gradcheck {
namespace {

class OnTarget : public Function {
 public:
  OnTarget(Session& session, const Case& checked) : session_(session), case_(checked) {}

  [[nodiscard]] std::vector<Answer> run(Request request) const override {
    return session_.run(case_, std::move(request));
  }
  [[nodiscard]] Later<Replies> start(Plan plan) const override {
    return session_.start(case_, std::move(plan));
  }
  void restate(Witness& witness) const override {
    witness.request.complex_outputs = session_.complex_outputs;
  }
  [[nodiscard]] Subject twin(Session& session, const Case& other) const override {
    return on_target(session, other);
  }
  [[nodiscard]] Session& session() const override { return session_; }

 private:
  Session& session_;
  const Case& case_;
};

class ChangedCall : public Wrapper {
 public:
  ChangedCall(FunctionPointer inner, std::function<void(Request&)> change)
      : Wrapper(std::move(inner)), change_(std::move(change)) {}

  [[nodiscard]] std::vector<Answer> run(Request request) const override {
    change_(request);
    return Wrapper::run(std::move(request));
  }
  [[nodiscard]] Later<Replies> start(Plan plan) const override {
    std::ranges::for_each(plan, change_);
    return inner().start(std::move(plan));
  }
  void restate(Witness& witness) const override {
    change_(witness.request);
    Wrapper::restate(witness);
  }

 protected:
  std::function<void(Request&)> change_;
};

class OwnCall : public ChangedCall {
 public:
  explicit OwnCall(const ChangedCall& call) : ChangedCall(call) {}

  [[nodiscard]] Subject twin(Session& session, const Case& other) const override {
    return as_a_function_of_its_own(called_with(Wrapper::twin(session, other), change_));
  }
};

Tensors in_float64(Tensors tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.is_float() ? tensor.converted_to(DType::float64) : tensor;
  return tensors;
}

}  // namespace

Subject Wrapper::twin(Session& session, const Case& other) const { return inner_->twin(session, other); }

Subject on_target(Session& session, const Case& checked, DType accuracy) {
  FunctionPointer function = on_domains(std::make_shared<OnTarget>(session, checked), checked);
  Tensors outputs = outputs_of(*function);
  if (session.info().is_reference) {
    return {std::move(function),
            {in_float64(checked.inputs), checked.input_names, checked.wrt},
            in_float64(std::move(outputs)),
            {}};
  }
  return {std::move(function),
          {checked.inputs, checked.input_names, checked.wrt},
          std::move(outputs),
          {.precision = less_precise(checked.precision(), accuracy),
           .accuracy = checked.accuracy,
           .tolerance = checked.tolerance}};
}

bool draws_random_numbers(const Subject& subject) {
  return subject.function->run({.queries = {Query()}, .inspects = true})[0].is_random;
}

Subject called_with(Subject subject, std::function<void(Request&)> change) {
  subject.function = std::make_shared<ChangedCall>(subject.function, std::move(change));
  return subject;
}

Subject as_a_function_of_its_own(const Subject& variant) {
  const auto function = std::make_shared<OwnCall>(dynamic_cast<const ChangedCall&>(*variant.function));
  return {function, variant, outputs_of(*function), variant.rounding};
}

}  // namespace gradcheck
