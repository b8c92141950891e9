#include "checkers/function/wrong_values.h"

#include <cmath>

namespace gradcheck {
namespace {

std::shared_ptr<Witness> on_the_target(const Subject& subject, Witness witness) {
  subject.function->restate(witness);
  return std::make_shared<Witness>(std::move(witness));
}

}  // namespace

std::string entry_name(const Subject& subject, int place, Index index) {
  const Shape& shape = subject.input(place).shape();
  return subject.names[subject.wrt[place]] + (shape.rank() > 0 ? bracketed(shape.coordinates(index)) : "");
}

Finding wrong_entry(const Subject& subject, const std::vector<Term>& terms, const Tensor& weights, double got,
                    double expected, double bound) {
  const Term& first = terms[0];
  const Request request{
      .mode = Mode::pullback, .wrt = subject.wrt, .queries = {{{}, subject.split(weights)}}};
  Finding finding{
      .kind = std::isfinite(got) ? FindingKind::wrong_gradient : FindingKind::non_finite_gradient,
      .input = subject.names[subject.wrt[first.tensor]],
      .entry = Mismatch{subject.input(first.tensor).shape().coordinates(first.index), got, expected, bound},
      .witness =
          on_the_target(subject, {request, terms, expected - bound, expected + bound, {}, weights, terms})};
  finding.order = finding.witness->request.order();
  if (terms.size() > 1) {
    finding.message = fmt::format(
        "the gradients of {} tied elements, from this one on, do not add up to the slope of moving them "
        "together",
        terms.size());
    finding.blame(
        Mistake::invalid_subgradient,
        "not a valid subgradient: tied elements must share the gradient, not each take it or all lose it");
  }
  return finding;
}

Finding wrong_output(const Subject& subject, const Term& element, Mismatch mismatch, std::string source) {
  Witness witness{{.queries = {Query()}},
                  {element},
                  mismatch.expected - mismatch.bound,
                  mismatch.expected + mismatch.bound};
  return {.kind = FindingKind::wrong_forward,
          .entry = std::move(mismatch),
          .output = element.tensor,
          .source = std::move(source),
          .witness = on_the_target(subject, std::move(witness))};
}

Finding wrong_output_shape(const Subject& subject, int output, std::optional<Shape> wanted,
                           std::string message) {
  Witness witness{{.queries = {Query()}}};
  if (wanted) witness.shape = {output, *wanted};
  return {.kind = FindingKind::wrong_forward,
          .message = std::move(message),
          .output = output < std::ssize(subject.outputs) ? output : 0,
          .witness = on_the_target(subject, std::move(witness))};
}

}  // namespace gradcheck
