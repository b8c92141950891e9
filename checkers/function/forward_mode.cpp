#include "checkers/function/forward_mode.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkers/function/mishap.h"

namespace gradcheck {
namespace {

class WithForwardEntries : public Wrapper {
 public:
  WithForwardEntries(Subject subject, std::vector<Term> entries)
      : Wrapper(subject.function), subject_(std::move(subject)), entries_(std::move(entries)) {}

  [[nodiscard]] std::vector<Answer> run(Request request) const override {
    std::vector<Answer> answers = Wrapper::run(request);
    for (std::size_t k = 0; k < answers.size() && request.mode == Mode::pullback; ++k) {
      try {
        if (!answers[k].failure) replace_entries(request, request.queries[k], answers[k].gradients);
      } catch (const CallFailed& mishap) {
        answers[k].failure = mishap.failure;
      }
    }
    return answers;
  }

  void restate(Witness& witness) const override {
    if (witness.request.mode == Mode::pullback && !witness.terms.empty()) {
      std::vector<Term> terms = witness.terms;
      for (Term& term : terms) term.tensor = place_in_subject(witness.request.wrt[term.tensor]);
      restate_as_pushforward(subject_, tangents_of(subject_, terms),
                             subject_.flatten_weights(witness.request.queries[0].dys), witness);
    }
    Wrapper::restate(witness);
  }

 private:
  [[nodiscard]] int place_in_subject(int input) const {
    return static_cast<int>(std::ranges::find(subject_.wrt, input) - subject_.wrt.begin());
  }

  void replace_entries(const Request& request, const Query& query, Gradients& gradients) const {
    const Tensor weights = subject_.flatten_weights(query.dys);
    for (std::size_t asked = 0; asked < request.wrt.size(); ++asked) {
      const int place = place_in_subject(request.wrt[asked]);
      Tensor gradient =
          gradients[asked] ? gradients[asked].dense().copy() : Tensor::zeros(subject_.input(place).shape());
      for (const Term& entry : entries_) {
        if (entry.tensor == place && entry.index < gradient.size())
          gradient.writable_floats()[entry.index] = weighted_sum(weights, column(entry, query.point));
      }
      gradients[asked] = gradient;
    }
  }

  [[nodiscard]] Tensor column(const Term& entry, const Point& point) const {
    const Term unit{entry.tensor, entry.index};
    return pushed_forward(subject_, {tangents_of(subject_, {&unit, 1})}, point)[0];
  }

  Subject subject_;
  std::vector<Term> entries_;
};

}  // namespace

Tensors pushed_forward(const Subject& subject, const std::vector<Tensors>& tangents, const Point& point) {
  Request request{.mode = Mode::pushforward, .wrt = subject.wrt, .wants_outputs = false};
  for (const Tensors& given : tangents) request.queries.push_back({.point = point, .tangents = given});
  Tensors results;
  for (Answer& answer : subject.function->run(request)) {
    const auto fail = [&](Failure failure, std::optional<std::pair<int, Shape>> shape) {
      const std::shared_ptr<Witness> witness = witness_of(request, results.size());
      witness->shape = std::move(shape);
      subject.function->restate(*witness);
      throw CallFailed{std::move(failure), witness};
    };
    if (answer.failure) fail(*answer.failure, {});
    answer.gradients.resize(subject.outputs.size());
    Tensors moves(subject.outputs.size());
    for (const int k : subject.float_outputs()) {
      const Gradient& move = answer.gradients[k];
      const Shape& shape = subject.outputs[k].shape();
      if (move && move.shape != shape) {
        fail({.kind = Failure::Kind::wrong_shape,
              .message =
                  fmt::format("the tangent has shape {}, but the output has shape {}", move.shape, shape),
              .shape = move.shape},
             std::pair(k, shape));
      }
      if (move) moves[k] = move.dense();
    }
    results.push_back(subject.flatten_weights(moves));
  }
  return results;
}

Tensors tangents_of(const Subject& subject, std::span<const Term> terms) {
  Tensors tangents;
  for (const int input : subject.wrt)
    tangents.push_back(Tensor::zeros(subject.x[input].shape(), subject.x[input].dtype()));
  for (const Term& term : terms) tangents[term.tensor].writable_floats()[term.index] += term.sign;
  return tangents;
}

double weighted_sum(const Tensor& weights, const Tensor& values) {
  double sum = 0;
  for (Index j = 0; j < weights.size(); ++j) sum += weights.at(j) == 0 ? 0 : weights.at(j) * values.at(j);
  return sum;
}

void restate_as_pushforward(const Subject& subject, const Tensors& tangents, const Tensor& weights,
                            Witness& witness) {
  witness.request = {.mode = Mode::pushforward,
                     .wrt = subject.wrt,
                     .queries = {{.point = witness.request.queries[0].point, .tangents = tangents}}};
  witness.terms.clear();
  for (Index j = 0; j < weights.size(); ++j) {
    if (weights.at(j) != 0) witness.terms.emplace_back(subject.output_entry(j)).sign = weights.at(j);
  }
}

Subject with_forward_entries(const Subject& subject, std::vector<Term> entries) {
  Subject mixed = subject;
  mixed.function = std::make_shared<WithForwardEntries>(subject, std::move(entries));
  return mixed;
}

}  // namespace gradcheck
