#pragma once

#include <functional>

#include "checkers/case/case_reader.h"
#include "checkers/check.h"
#include "checkers/targets/builtin.h"
#include "ops/kernels/arithmetic.h"

// Helpers for the unit tests.
namespace gradcheck {

inline Case case_from(const std::string& text, const ReadOptions& options = {}) {
  SpecList list;
  add_specs(text, "test.json", list);
  if (!list.errors.empty()) throw InputError(list.errors[0]);
  return read_case(list.specs.at(0), options);
}

/// The means by which a checker can judge an op.
struct Means {
  bool is_library = true;  ///< It counts as the reference, so only differences can judge it.
  bool has_float64 = true;
  std::optional<DType> only_in = {};  ///< The fault lies in the path for this dtype alone.
  double scale = 1;                   ///< A factor on the whole op.
};

/// The op library with a fault planted in the gradient of one input. Unless it poses as the library, it
/// rounds its results to the case's dtype, as a framework does.
class FaultyTarget : public BuiltinTarget {
 public:
  using RightGradient = std::function<Tensor(const Tensors& dys)>;
  /// Gives the faulty gradient for some upstream gradients.
  using Fault = std::function<Tensor(const RightGradient& right, const Tensors& dys)>;

  FaultyTarget(int input, Fault fault, int order = 1, Means means = {})
      : input_(input), fault_(std::move(fault)), order_(order), means_(means), info_(BuiltinTarget::info()) {
    info_.is_reference = means.is_library;
    if (!means.has_float64) std::erase(info_.dtypes, DType::float64);
  }

  const TargetInfo& info() override { return info_; }

  /// A case may hide from the checker that its ops are the catalogue's.
  Loaded load(const Case& loaded) override {
    bound_ = loaded;
    for (Node& node : bound_.nodes) node.reference = find_op(node.op);
    return BuiltinTarget::load(bound_);
  }

  std::vector<Answer> run(const Request& request) override {
    std::vector<Answer> answers = BuiltinTarget::run(request);
    const auto place = std::ranges::find(request.wrt, input_) - request.wrt.begin();
    for (std::size_t k = 0; k < answers.size(); ++k) {
      const Query& query = request.queries[k];
      const RightGradient right = [&](const Tensors& dys) {
        return BuiltinTarget::run(
                   {request.mode, request.wrt, {}, false, false, {{query.point, dys, query.ddxs}}})[0]
            .gradients[place]
            .dense()
            .copy();
      };
      if (!answers[k].failure && means_.only_in.value_or(bound_.precision()) == bound_.precision() &&
          request.order() == order_ && place < std::ssize(request.wrt))
        answers[k].gradients[place] = fault_(right, query.dys);
      if (!info_.is_reference) round(answers[k]);
    }
    return answers;
  }

 private:
  [[nodiscard]] Tensor in_dtype(const Tensor& exact) const {
    return (exact.detached() * means_.scale).converted_to(bound_.precision());
  }

  void round(Answer& answer) const {
    for (Tensor& output : answer.outputs) output = output.is_float() ? in_dtype(output) : output;
    for (Gradient& gradient : answer.gradients)
      gradient = gradient ? Gradient(in_dtype(gradient.dense())) : gradient;
  }

  int input_;
  Fault fault_;
  int order_;
  Means means_;
  TargetInfo info_;
  Case bound_;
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
