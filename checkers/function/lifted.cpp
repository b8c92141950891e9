#include "checkers/function/lifted.h"

#include "checkers/function/fills.h"
namespace gradcheck {
namespace {

class Lifted : public Wrapper {
 public:
  Lifted(const Subject& first, Tensors dys)
      : Wrapper(first.function), x_(first.x), wrt_(first.wrt), dys_(std::move(dys)) {}

  [[nodiscard]] std::vector<Answer> run(Request request) const override {
    const bool wants_values = request.mode == Mode::values;
    const std::vector<int> asked = request.wrt;
    lower(request);
    std::vector<Answer> answers = Wrapper::run(std::move(request));
    for (Answer& answer : answers) {
      const Gradients found = std::exchange(answer.gradients, {});
      answer.outputs.clear();
      if (answer.failure) continue;
      for (std::size_t k = 0; wants_values && k < found.size(); ++k)
        answer.outputs.push_back(found[k] ? found[k].dense() : Tensor::zeros(x_[wrt_[k]].shape()));
      for (const int input : asked) answer.gradients.push_back(found[place_in_answer(input)]);
    }
    return answers;
  }

  void restate(Witness& witness) const override {
    const std::vector<int>& asked = witness.request.wrt;
    if (witness.request.mode == Mode::pullback) {
      for (Term& term : witness.terms) term.tensor = place_in_answer(asked[term.tensor]);
      if (witness.shape) witness.shape->first = place_in_answer(asked[witness.shape->first]);
    }
    lower(witness.request);
    Wrapper::restate(witness);
  }

  [[nodiscard]] Subject twin(Session& session, const Case& other) const override {
    Subject first = Wrapper::twin(session, other);
    first.wrt = wrt_;
    return lifted(first, first.flatten_weights(dys_));
  }

 private:
  [[nodiscard]] int first_dy() const { return static_cast<int>(x_.size()); }

  /// A second pullback gives a gradient for each differentiated input, and then one for each dy.
  [[nodiscard]] int place_in_answer(int input) const {
    if (input >= first_dy()) return static_cast<int>(wrt_.size()) + input - first_dy();
    return static_cast<int>(std::ranges::find(wrt_, input) - wrt_.begin());
  }

  void lower(Request& request) const {
    request.mode = request.mode == Mode::values ? Mode::pullback : Mode::second_pullback;
    request.wrt = wrt_;
    request.wants_outputs = false;
    request.manner.shares_graph = false;  // A worker shares only the graph of a first backward pass.
    for (Query& query : request.queries) {
      Point of_inputs;
      Point of_dys;
      for (Edit& edit : query.point) {
        const bool is_dy = edit.input >= first_dy();
        if (is_dy) edit.input -= first_dy();
        (is_dy ? of_dys : of_inputs).push_back(std::move(edit));
      }
      query = {std::move(of_inputs), edited(dys_, of_dys), std::move(query.dys)};
    }
  }

  Tensors x_;
  std::vector<int> wrt_;
  Tensors dys_;
};

}  // namespace

Subject lifted(const Subject& first, const Tensor& weights) {
  const Tensors dys = first.split(weights);
  Inputs inputs{first.x, first.names, first.wrt};
  for (std::size_t k = 0; k < dys.size(); ++k) {
    if (dys[k]) inputs.wrt.push_back(static_cast<int>(inputs.x.size()));
    inputs.x.push_back(dys[k]);
    inputs.names.push_back(dys.size() == 1 ? "dy" : fmt::format("dys[{}]", k));
  }
  Tensors gradients;
  const Claims claims = first.gradient(weights);
  for (int place = 0; place < first.places(); ++place) {
    const Tensor& input = first.input(place);
    gradients.push_back(claims[place].dense().viewed_as(input.shape()).converted_to(input.dtype()));
  }
  // A gradient that vanishes by saturation is still rounded on the scale of the function's outputs.
  Rounding rounding = first.rounding;
  rounding.absolute_scale = without_fills(first).value_or(first).natural_scale;
  return {std::make_shared<Lifted>(first, dys), std::move(inputs), std::move(gradients), rounding};
}

}  // namespace gradcheck
