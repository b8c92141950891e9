#pragma once

#include "checkers/claim.h"
#include "checkers/session.h"

namespace gradcheck {

/// The function under test, as a map from input tensors to one flat vector `y`, with its claimed
/// gradient. For second order it is the gradient itself, as a function of the inputs and of dy.
class Subject {
 public:
  /// Runs the forward pass once. Throws Halt if that fails.
  Subject(Session& session, const Case& checked, DType accuracy);

  /// (inputs, dy) -> gradients, at the given upstream weights.
  [[nodiscard]] Subject lifted(const Tensor& weights) const;
  /// The same function of the same values, on another target or in another dtype.
  [[nodiscard]] Subject twin(Session& session, const Case& other) const;

  /// A point at which the op fails, or changes its shapes, gives NaN.
  [[nodiscard]] Tensors forward(std::vector<Point> points) const;
  /// Throws Halt if the backward pass fails or returns a wrong shape.
  [[nodiscard]] std::vector<Claims> gradients(const Tensors& weights) const;
  [[nodiscard]] Claims gradient(const Tensor& weights) const { return std::move(gradients({weights})[0]); }
  /// Empty for a point at which the op fails.
  [[nodiscard]] std::vector<Claims> gradients_near(std::vector<Point> points, const Tensor& weights) const;
  /// The gradient, and the flat outputs of the forward pass that went with it.
  [[nodiscard]] std::pair<Claims, Tensor> gradient_and_outputs(const Tensor& weights) const;

  /// Random signs and sizes in [1, 2), and 0 where `y` is not finite.
  [[nodiscard]] Tensor random_weights(std::uint64_t seed) const;
  /// One flat vector from a tensor for each output, rounded to the outputs' dtypes.
  [[nodiscard]] Tensor flatten_weights(const Tensors& dys) const;
  [[nodiscard]] Tensors split(const Tensor& weights) const;
  /// The output, and the element in it, of an entry of `y`.
  [[nodiscard]] Term output_entry(Index flat) const;
  [[nodiscard]] Request gradient_request(const Tensors& weights) const;

  /// A finding about the sum of some gradient entries, whose `tensor` is a place in `wrt`.
  [[nodiscard]] Finding wrong_entry(const std::vector<Term>& terms, const Tensor& weights, double got,
                                    double expected, double bound) const;
  /// `x[3, 0]`
  [[nodiscard]] std::string entry_name(int place, Index index) const;

  [[nodiscard]] const Tensor& input(int place) const { return x[wrt[place]]; }
  [[nodiscard]] int places() const { return static_cast<int>(wrt.size()); }
  [[nodiscard]] int order() const { return first_order_wrt_.empty() ? 1 : 2; }
  [[nodiscard]] const Case& checked() const { return *case_; }
  [[nodiscard]] const TargetInfo& info() const { return session_->info(); }
  /// Inputs plus outputs: what one call costs.
  [[nodiscard]] Index size() const;
  /// Whether the entry is a number that differences can work with.
  [[nodiscard]] bool is_usable(double output) const { return std::abs(output) < largest_output_; }

  Tensors x;
  std::vector<std::string> names;
  std::vector<int> wrt;
  Layouts layouts;
  Tensors outputs;
  Tensor y;
  Magnitudes y_sizes;
  /// The size against which a gradient counts as zero: that of the outputs, up to 1.
  double natural_scale = 1;
  /// The least precise dtype on the way from the inputs to the outputs.
  DType precision = DType::float64;
  /// The accuracy that a spec's `expect` is held to, if that is less than its dtype's.
  DType declared_accuracy;

 private:
  void set_outputs(Tensors tensors);
  [[nodiscard]] Tensor flatten_outputs(const Tensors& tensors) const;
  [[nodiscard]] Query query_at(Point point, const Tensor& weights) const;
  [[nodiscard]] Claims claims_from(const Answer& answer, const Request& request, std::size_t query) const;

  Session* session_;
  const Case* case_;
  double largest_output_ = 0;
  std::vector<int> first_order_wrt_;
};

/// Runs `task(i)` for each i in [0, count): in parallel if the subject's target allows that.
template <class Task>
void for_each_task(const Subject& subject, Index count, const Task& task) {
  if (subject.info().thread_safe) return parallel_for(count, task);
  for (Index i = 0; i < count; ++i) task(i);
}

}  // namespace gradcheck
