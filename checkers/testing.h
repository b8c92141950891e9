#pragma once

#include <functional>

#include "checkers/check.h"
#include "checkers/spec/case_reader.h"
#include "checkers/targets/builtin.h"

// Helpers for the unit tests.
namespace gradcheck {

inline Case case_from(const std::string& text, const ReadOptions& options = {}) {
  SpecList list;
  add_specs(text, "test.json", list);
  if (!list.errors.empty()) throw InputError(list.errors[0]);
  return read_case(list.specs.at(0), options);
}

/// The op library with a fault planted in the gradient of one input. It still counts as the reference,
/// so only finite differences can catch it.
class FaultyTarget : public BuiltinTarget {
 public:
  using RightGradient = std::function<Tensor(const Tensors& dys)>;
  /// Gives the faulty gradient for some upstream gradients.
  using Fault = std::function<Tensor(const RightGradient& right, const Tensors& dys)>;

  FaultyTarget(int input, Fault fault, int order = 1)
      : input_(input), fault_(std::move(fault)), order_(order) {}

  std::vector<Answer> run(const Request& request) override {
    std::vector<Answer> answers = BuiltinTarget::run(request);
    const auto place = std::ranges::find(request.wrt, input_) - request.wrt.begin();
    for (std::size_t k = 0; k < answers.size() && request.order == order_ && place < std::ssize(request.wrt);
         ++k) {
      if (answers[k].failure) continue;
      const Query& query = request.queries[k];
      const RightGradient right = [&](const Tensors& dys) {
        return BuiltinTarget::run(
                   {order_, request.wrt, {}, false, false, {{query.point, dys, query.ddxs}}})[0]
            .gradients[place]
            .dense()
            .copy();
      };
      answers[k].gradients[place] = fault_(right, query.dys);
    }
    return answers;
  }

 private:
  int input_;
  Fault fault_;
  int order_;
};

/// A fault that edits the right gradient in place.
inline FaultyTarget::Fault editing(
    const std::function<void(std::span<double> gradient, const Tensors& dys)>& edit) {
  return [edit](const FaultyTarget::RightGradient& right, const Tensors& dys) {
    Tensor gradient = right(dys);
    edit(gradient.writable_floats(), dys);
    return gradient;
  };
}

}  // namespace gradcheck
