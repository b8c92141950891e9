#include "checkers/values/counterpart/trials.h"

#include <cmath>

#include "ops/kernels/arithmetic.h"

namespace gradcheck {

std::vector<TellingTrial> telling_trials(const Subject& tested, const Trial& base) {
  std::vector<TellingTrial> trials{{base}};
  if (tested.precision() <= DType::float32 || tested.y.size() < 2) return trials;
  const Tensor positive = map(base.weights, [](double w) { return std::abs(w); });
  trials.push_back({tested.trial(positive), "dy is positive"});
  const Tensor along = zip(positive, tested.y, [](double w, double y) { return y < 0 ? -w : w; });
  if (!identical(along, positive)) trials.push_back({tested.trial(along), "dy has the signs of the output"});
  return trials;
}

}  // namespace gradcheck
