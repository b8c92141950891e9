#include "checkers/values/compare/odd_outputs.h"

#include <cmath>

#include "checkers/function/wrong_values.h"
#include "checkers/values/compare/numbers.h"
#include "ops/random.h"

namespace gradcheck {

std::optional<Finding> compare_shapes(const Subject& tested, const Tensors& expected) {
  if (tested.outputs.size() != expected.size()) {
    return wrong_output_shape(
        tested, std::max(static_cast<int>(expected.size()) - 1, 0),
        expected.empty() ? std::nullopt : std::optional(expected.back().shape()),
        fmt::format("there are {} outputs, but there should be {}", tested.outputs.size(), expected.size()));
  }
  for (int k = 0; k < std::ssize(expected); ++k) {
    const Tensor& got = tested.outputs[k];
    if (got.shape() == expected[k].shape() && got.is_float() == expected[k].is_float()) continue;
    return wrong_output_shape(
        tested, k, expected[k].shape(),
        fmt::format("the output is {}{}, but should have {} of shape {}", name_of(got.dtype()), got.shape(),
                    expected[k].is_float() ? "floats" : "integers", expected[k].shape()));
  }
  return std::nullopt;
}

std::optional<Finding> compare_integers(const Subject& tested, const Subject& exact, const Basis& basis,
                                        std::uint64_t seed) {
  std::vector<Answer> nearby;
  for (int k = 0; k < std::ssize(exact.outputs); ++k) {
    const Tensor& expected = exact.outputs[k];
    for (Index i = 0; !expected.is_float() && i < expected.size(); ++i) {
      if (tested.outputs[k].at(i) == expected.at(i)) continue;
      if (nearby.empty() && basis.kin != Kin::catalogue) {
        Request request;
        const double size = model::near_kink_steps * Steps(tested, basis, tested.y.size()).scatter;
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

std::optional<Finding> find_lost_output(const Subject& tested, const Subject& exact) {
  if (tested.y_sizes.all_finite || compare_shapes(tested, exact.outputs)) return std::nullopt;
  const double top = largest_finite(tested.precision()) / model::output_headroom;
  for (Index j = 0; j < exact.y.size(); ++j) {
    const double want = exact.y.floats()[j];
    const double got = tested.y.floats()[j];
    if (std::isfinite(got) || !(std::abs(want) < top)) continue;
    const Term entry = tested.output_entry(j);
    Finding finding = wrong_output(
        tested, entry, {tested.outputs[entry.tensor].shape().coordinates(entry.index), got, want, top}, "");
    finding.message = fmt::format("the output is {} in {} alone", std::isnan(got) ? "NaN" : "infinite",
                                  name_of(tested.precision()));
    finding.blame(
        Mistake::narrow_range,
        fmt::format("an intermediate overflows, or is rounded to zero, in {}: the true output fits in it",
                    name_of(tested.precision())));
    return finding;
  }
  return std::nullopt;
}

}  // namespace gradcheck
