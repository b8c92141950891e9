#include "checkers/values/counterpart/odd_outputs.h"

#include <cmath>

#include "checkers/function/wrong_values.h"
#include "checkers/values/counterpart/noise.h"
#include "checkers/values/counterpart/numbers.h"
#include "ops/random.h"

namespace gradcheck {

std::optional<Finding> compare_integers(const Subject& tested, const Subject& exact, std::uint64_t seed) {
  std::vector<Answer> nearby;
  for (int k = 0; k < std::ssize(exact.outputs); ++k) {
    const Tensor& expected = exact.outputs[k];
    for (Index i = 0; !expected.is_float() && i < expected.size(); ++i) {
      if (tested.outputs[k].at(i) == expected.at(i)) continue;
      if (nearby.empty()) {
        Request request;
        const double size = model::near_kink_steps * Steps(tested, tested.y.size()).scatter;
        for (int sample = 0; sample < model::full_noise_samples; ++sample)
          request.queries.push_back({disturbed_point(exact, size, random_bits(seed, sample))});
        nearby = exact.function->run(std::move(request));
      }
      const auto differs = [&](const Answer& answer) {
        return !answer.failure &&
               (k >= std::ssize(answer.outputs) || answer.outputs[k].size() != expected.size() ||
                answer.outputs[k].at(i) != expected.at(i));
      };
      if (std::ranges::none_of(nearby, differs))
        return wrong_output(tested, {k, i},
                            {expected.shape().coordinates(i), tested.outputs[k].at(i), expected.at(i), 0},
                            "");
    }
  }
  return std::nullopt;
}

std::optional<Finding> compare_huge_outputs(const Subject& tested, const Subject& exact) {
  const double top = largest_finite(tested.precision()) / model::gradient_headroom;
  for (Index j = 0; j < exact.y.size(); ++j) {
    const double want = exact.y.floats()[j];
    const double got = tested.y.floats()[j];
    if (!(std::abs(want) >= top) || got / std::copysign(top, want) >= 1 / model::output_headroom) continue;
    const Term entry = tested.output_entry(j);
    return wrong_output(tested, entry,
                        {tested.outputs[entry.tensor].shape().coordinates(entry.index), got, want,
                         std::isfinite(want) ? std::abs(want) - top / model::output_headroom : 0},
                        "");
  }
  return std::nullopt;
}

}  // namespace gradcheck
