#include "checkers/values/compare/stalled_sum.h"

#include <cmath>

#include "checkers/function/wrong_values.h"
#include "checkers/values/compare/noise.h"
#include "checkers/values/compare/numbers.h"
#include "ops/kernels/arithmetic.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

/// An output that one element moves clearly: a term of the sum that is the element's gradient.
struct Summand {
  Index output;
  double slope;
};
using Summands = std::vector<Summand>;

Summands summands_of(const Subject& exact, DType inner, const Term& entry) {
  const Tensor& x = exact.input(entry.tensor);
  const double value = x.floats()[entry.index];
  const double moved = round_to(
      value + model::reference_step(inner) * std::max(std::abs(value), root_mean_square(x.floats())), inner);
  if (!std::isfinite(moved) || moved == value) return {};
  const Edit edit{exact.wrt[entry.tensor], Tensor::of_integers({1}, {entry.index}),
                  Tensor::of({1}, {moved}).converted_to(x.dtype())};
  const Tensor slopes =
      zip(exact.forward({{edit}})[0], exact.y, [&](double a, double b) { return (a - b) / (moved - value); });
  const double least = model::least_summand * root_mean_square(slopes.floats());
  Summands found;
  for (Index j = 0; j < slopes.size(); ++j) {
    const double slope = slopes.floats()[j];
    if (std::isfinite(slope) && std::abs(slope) > least) found.push_back({j, slope});
  }
  return found;
}

/// A kernel may add up each row of dy well, and only the rows badly.
Summands steepest_in_each_row(const Subject& tested, const Summands& all) {
  Summands found;
  std::pair<int, Index> last_row{-1, 0};
  for (const Summand& summand : all) {
    const Term entry = tested.output_entry(summand.output);
    const Tensor& output = tested.outputs[entry.tensor];
    const std::pair row(entry.tensor, entry.index / (output.rank() > 1 ? output.shape().last() : 1));
    if (std::exchange(last_row, row) != row) {
      found.push_back(summand);
    } else if (std::abs(summand.slope) > std::abs(found.back().slope)) {
      found.back() = summand;
    }
  }
  return found;
}

/// `scale` is the first summand's dy, and each other term is `steps` steps of the first. The small terms must
/// be lost after it, and kept when they come alone.
std::optional<Finding> stall(const Subject& tested, const Term& entry, const Summands& summands, double steps,
                             double scale) {
  const double step = epsilon(tested.precision()) / 2;
  const double first = scale * std::abs(summands[0].slope);
  Tensor large = Tensor::zeros(tested.y.shape());
  Tensor small = Tensor::zeros(tested.y.shape());
  double truth = 0;
  for (std::size_t k = 0; k < std::min(summands.size(), model::most_summands); ++k) {
    const double weight =
        round_to((k == 0 ? 1 : steps * step) * first / summands[k].slope, tested.precision());
    (k == 0 ? large : small).writable_floats()[summands[k].output] = weight;
    truth += weight * summands[k].slope;
  }
  const auto claim_for = [&](const Tensor& weights) {
    return tested.gradient(weights)[entry.tensor].at(entry.index);
  };
  const Tensor both = zip(large, small, std::plus());
  const double got = claim_for(both);
  const double bound = model::stalled_steps * step * first;
  if (!(truth - got > bound) ||
      !(model::gain_of_parts * std::abs(truth - claim_for(large) - claim_for(small)) < truth - got))
    return std::nullopt;
  return wrong_entry(tested, {entry}, both, got, truth, bound);
}

/// Where large values cancel, one rounding can look like a stall, but not at every scale of dy.
std::optional<Finding> stall_at_every_scale(const Subject& tested, const Term& entry,
                                            const Summands& summands, std::uint64_t seed) {
  std::optional<Finding> finding;
  for (const double steps : model::stalling_steps) {
    if (finding || steps * static_cast<double>(summands.size()) <= model::stalled_steps) break;
    for (int k = 0; k < model::stalling_scales && (k == 0 || finding); ++k)
      finding = stall(tested, entry, summands, steps, 1 + unit_interval(random_bits(seed, k)));
  }
  return finding;
}

}  // namespace

std::optional<Finding> find_stalled_sum(const Subject& tested, const Subject& exact, DType inner,
                                        const Trial& base, std::uint64_t seed) {
  if (tested.precision() <= DType::float32) return std::nullopt;
  for (int place = 0; place < std::min(tested.places(), model::lone_inputs); ++place) {
    const Tensor claim = base.claims[place].dense();
    if (claim.size() == 0) continue;
    const auto size_of = [](double g) { return std::isfinite(g) ? std::abs(g) : 0; };
    const Term entry{place, std::ranges::max_element(claim.floats(), {}, size_of) - claim.floats().begin()};
    std::vector<Summands> orders{summands_of(exact, inner, entry)};
    if (Summands rows = steepest_in_each_row(tested, orders[0]); rows.size() < orders[0].size())
      orders.push_back(std::move(rows));
    for (Summands& summands : orders) {
      std::optional<Finding> finding = stall_at_every_scale(tested, entry, summands, seed);
      std::ranges::reverse(summands);  // A backward pass through time adds from the last step.
      if (!finding) finding = stall_at_every_scale(tested, entry, summands, seed);
      if (!finding) continue;
      finding->add_advice("it shows when dy has one large entry and many small ones");
      finding->blame(
          Mistake::narrow_sum,
          fmt::format("a running sum is kept in {}: small terms are lost after a large one, and count when "
                      "they come alone; add in float32",
                      name_of(tested.precision())));
      return finding;
    }
  }
  return std::nullopt;
}

}  // namespace gradcheck
