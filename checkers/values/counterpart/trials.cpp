#include "checkers/values/counterpart/trials.h"

#include <cmath>

#include "ops/kernels/arithmetic.h"

namespace gradcheck {

std::vector<Trial> telling_trials(const Subject& tested, const Trial& base) {
  std::vector<Trial> trials{base};
  if (tested.precision() <= DType::float32 || tested.y.size() < 2) return trials;
  const Tensor positive = map(base.weights, [](double w) { return std::abs(w); });
  const Tensor along = zip(positive, tested.y, [](double w, double y) { return y < 0 ? -w : w; });
  // After the first row's term, each of the others is too small to change a narrow running sum.
  Tensor lopsided = map(along, [&](double w) { return w * epsilon(tested.precision()) / 4; });
  Index start = 0;
  for (const int k : tested.float_outputs()) {
    const Tensor& output = tested.outputs[k];
    const Index row = std::min(output.rank() > 1 ? output.shape().last() : 1, output.size());
    std::ranges::copy(along.floats().subspan(start, row), lopsided.writable_floats().begin() + start);
    start += output.size();
  }
  for (const Tensor& weights : {positive, along, lopsided}) trials.push_back(tested.trial(weights));
  return trials;
}

std::string_view kind_of_dy(std::size_t trial) {
  constexpr std::array<std::string_view, 4> kinds{"", "dy is positive", "dy has the signs of the output",
                                                  "dy is large in its first row and small in the others"};
  return kinds[trial];
}

}  // namespace gradcheck
