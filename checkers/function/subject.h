#pragma once

#include "checkers/function/claim.h"
#include "checkers/function/function.h"

namespace gradcheck {

struct Inputs {
  Tensors x;
  std::vector<std::string> names;
  std::vector<int> wrt;  ///< A "place" is a position in this list.
};

/// How well a function's outputs are known.
struct Rounding {
  /// The least precise dtype on the way from the inputs to the outputs.
  DType precision = DType::float64;
  /// If not 0, outputs are rounded on this scale however small they are.
  double absolute_scale = 0;
  /// The share by which a forward pass that stops early may be off.
  double accuracy = 0;
  /// The share of a gradient's largest entry by which the backward pass may be off.
  double tolerance = 0;

  /// What the two come to, as such a share.
  [[nodiscard]] double forgiven() const { return std::max(tolerance, model::accuracy_margin * accuracy); }
};

/// Upstream weights, and the gradient that the target claims for them.
struct Trial {
  Tensor weights;
  Claims claims;
};

/// A function, evaluated at its inputs, with all its float outputs as one flat vector `y`. This is
/// all that the numerics know of an op.
class Subject : public Inputs {
 public:
  Subject(FunctionPointer evaluated, Inputs inputs, Tensors results, Rounding accuracy);

  [[nodiscard]] Subject twin(Session& session, const Case& other) const;

  /// A point at which the op fails, or changes its shapes, gives NaN.
  [[nodiscard]] Tensors forward(std::vector<Point> points) const;
  /// Throws CallFailed if the backward pass fails or returns a wrong shape.
  [[nodiscard]] std::vector<Claims> gradients(const Tensors& weights) const;
  [[nodiscard]] Claims gradient(const Tensor& weights) const { return std::move(gradients({weights})[0]); }
  [[nodiscard]] Trial trial(const Tensor& weights) const { return {weights, gradient(weights)}; }
  /// As `forward` and `gradients`, for a caller who has other things to do meanwhile.
  [[nodiscard]] Later<Tensors> start_forward(std::vector<Point> points) const;
  [[nodiscard]] Later<std::vector<Claims>> start_gradients(const Tensors& weights) const;
  /// Empty for a point at which the op fails.
  [[nodiscard]] std::vector<Claims> gradients_near(std::vector<Point> points, const Tensor& weights) const;
  /// The gradients, and the flat outputs of the forward pass that went with the first.
  [[nodiscard]] std::pair<std::vector<Claims>, Tensor> gradients_and_outputs(const Tensors& weights) const;

  /// Random signs and sizes in [1, 2), and 0 where `y` is not finite.
  [[nodiscard]] Tensor random_weights(std::uint64_t seed) const;
  /// The weights, with 0 where `y` is not finite.
  [[nodiscard]] Tensor on_usable_outputs(const Tensor& weights) const;
  /// The weights, with 0 for every output that `keep` does not take.
  [[nodiscard]] Tensor on_outputs(const Tensor& weights, const std::function<bool(int)>& keep) const;
  [[nodiscard]] std::vector<int> float_outputs() const;
  /// One flat vector from a tensor for each output, rounded to the outputs' dtypes.
  [[nodiscard]] Tensor flatten_weights(const Tensors& dys) const;
  /// NaN if they are not shaped like the outputs.
  [[nodiscard]] Tensor flatten_outputs(const Tensors& tensors) const;
  [[nodiscard]] Tensors split(const Tensor& weights) const;
  /// The output, and the element in it, of an entry of `y`.
  [[nodiscard]] Term output_entry(Index flat) const;

  [[nodiscard]] const Tensor& input(int place) const { return x[wrt[place]]; }
  [[nodiscard]] int places() const { return static_cast<int>(wrt.size()); }
  [[nodiscard]] int place_of(const std::string& name) const;
  [[nodiscard]] DType precision() const { return rounding.precision; }
  [[nodiscard]] Session& session() const { return function->session(); }
  [[nodiscard]] const TargetInfo& info() const { return session().info(); }
  /// Inputs plus outputs: what one call costs.
  [[nodiscard]] Index size() const;
  /// The size of the terms that make up a gradient of so many entries: a mean's is smaller by their number.
  [[nodiscard]] double terms_of(Index entries) const {
    return std::min(natural_scale, y_sizes.largest * std::min(1.0, static_cast<double>(y.size()) /
                                                                       static_cast<double>(entries)));
  }
  /// Whether the entry is a number that differences can work with.
  [[nodiscard]] bool is_usable(double output) const { return std::abs(output) < largest_output_; }
  /// Makes larger outputs unusable, and takes the sizes from the rest.
  void use_outputs_below(double limit);

  FunctionPointer function;
  Tensors outputs;
  Rounding rounding;
  Tensor y;
  Magnitudes y_sizes;
  /// The size against which a gradient counts as zero: that of the outputs, over that of large inputs.
  double natural_scale = 1;

 private:
  [[nodiscard]] Request pullback_for(const Tensors& weights) const;
  [[nodiscard]] Tensors outputs_from(const std::vector<Answer>& answers) const;
  [[nodiscard]] Claims claims_from(const Answer& answer, const Query& query) const;
  [[nodiscard]] std::vector<Claims> claims_from(const std::vector<Answer>& answers,
                                                const Request& request) const;

  double largest_output_ = 0;
};

/// (weights + added) * scale, and 0 where the weights are.
Tensor small_weights(const Tensor& weights, double added, double scale);

/// Runs the forward pass once. Throws CallFailed if that fails.
Tensors outputs_of(const Function& function);

/// Starts and ends a task for each number in [0, count): in parallel if the subject's target allows that, and
/// otherwise each while the one before it is under way.
void for_each_task(const Subject& subject, Index count, const std::function<Later<void>(Index)>& start);

}  // namespace gradcheck
