#include "checkers/values/compare/kernel_causes.h"

#include "checkers/case/generator.h"
#include "checkers/values/compare/numbers.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

constexpr Index smallest_tile = 4;
/// A tail is named only if wrong entries at random places would all lie in it this seldom.
constexpr double tail_chance = 1e-3;

struct Tail {
  Index tile;
  Index length;
};

/// The partial last tiles that an axis can have, from short to long, each with the smallest tile that gives
/// it.
std::vector<Tail> tails_of(Index axis_length) {
  std::vector<Tail> tails;
  for (Index tile = smallest_tile; tile < axis_length; tile *= 2) {
    const Index length = axis_length % tile;
    if (length > (tails.empty() ? 0 : tails.back().length)) tails.push_back({tile, length});
  }
  return tails;
}

std::string tail_in_words(const Tail& tail, Index axis_length, const std::string& where) {
  return fmt::format("the last {} of {} positions {}, which tiles of {} leave over", tail.length, axis_length,
                     where, tail.tile);
}

bool explains(Field field, Tensor got, Tensor truth) {
  field.got = std::move(got);
  field.truth = std::move(truth);
  return !find_excess(field);
}

}  // namespace

void blame_tail(Finding& finding, const Field& field, const Excess& excess) {
  const Shape& shape = field.got.shape();
  // The last round takes the tensor as flat.
  for (int axis = 0; axis < shape.rank() + (shape.rank() > 1 ? 1 : 0) && !finding.mistake; ++axis) {
    const bool is_flat = axis == shape.rank();
    const Index length = is_flat ? shape.size() : shape[axis];
    const Index stride = is_flat ? 1 : shape.size(axis + 1, shape.rank());
    for (const Tail& tail : tails_of(length)) {
      const auto is_inside = [&](Index i) { return i / stride % length >= length - tail.length; };
      if (!std::ranges::all_of(excess.entries, is_inside)) continue;
      Tensor mended = field.got.copy();
      for (Index i = 0; i < mended.size(); ++i) {
        if (is_inside(i)) mended.writable_floats()[i] = field.truth.floats()[i];
      }
      const double chance =
          std::pow(static_cast<double>(tail.length) / static_cast<double>(length), excess.entries.size());
      if (chance > tail_chance || !explains(field, mended, field.truth)) continue;
      finding.blame(Mistake::tail_tile,
                    "a tail tile: the error is confined to " +
                        tail_in_words(tail, length, is_flat ? "in memory" : fmt::format("of axis {}", axis)));
      break;
    }
  }
}

void blame_factor(Finding& finding, const Field& field) {
  if (finding.mistake) return;
  const auto [share, allowed] = common_factor(field);
  const double factor = 1 + share;
  if (!(std::abs(share) > allowed) || !(std::abs(factor) > allowed) ||
      !explains(field, map(field.got, [factor](double g) { return g / factor; }), field.truth))
    return;
  if (std::abs(factor + 1) <= allowed) return finding.blame(Mistake::sign, "the sign is flipped");
  const int digits = std::clamp(2 - static_cast<int>(std::floor(std::log10(allowed))), 3, 7);
  finding.blame(Mistake::constant_factor,
                fmt::format("every entry is off by the constant factor {:.{}g}", factor, digits));
}

void blame_missing_tail(Finding& finding, const Field& field, const Subject& exact, int place,
                        const Tensor& weights) {
  const std::vector<int> floats = exact.float_outputs();
  if (floats.size() != 1) return;
  const Shape& shape = exact.outputs[floats[0]].shape();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Index stride = shape.size(axis + 1, shape.rank());
    for (const Tail& tail : tails_of(shape[axis])) {
      if (finding.mistake) return;
      Tensor cut = weights.copy();
      for (Index j = 0; j < cut.size(); ++j) {
        if (j / stride % shape[axis] >= shape[axis] - tail.length) cut.writable_floats()[j] = 0;
      }
      if (explains(field, field.got, exact.gradient(cut)[place].dense())) {
        finding.blame(Mistake::tail_tile,
                      "a tail tile: the gradient leaves out " +
                          tail_in_words(tail, shape[axis], fmt::format("of dy's axis {}", axis)));
      }
    }
  }
}

void blame_narrow_sum(Finding& finding, const Field& field, const Subject& tested, int place,
                      const Tensor& weights) {
  // Random errors of a running sum fall with the root of the number of parts.
  constexpr Index parts = 32;
  if (finding.mistake || tested.precision() <= DType::float32) return;
  Tensor sum = Tensor::zeros(field.got.shape());
  for (Index k = 0; k < parts; ++k) {
    Tensor part = Tensor::zeros(weights.shape());
    for (Index j = weights.size() * k / parts; j < weights.size() * (k + 1) / parts; ++j)
      part.writable_floats()[j] = weights.floats()[j];
    sum = zip(sum, tested.gradient(part)[place].dense(), std::plus());
  }
  const auto error_of = [&](const Tensor& gradient) {
    return root_mean_square(zip(gradient, field.truth, std::minus()).floats());
  };
  if (magnitudes_of(field.got.floats()).all_finite &&
      model::gain_of_parts * error_of(sum) < error_of(field.got)) {
    finding.blame(
        Mistake::narrow_sum,
        fmt::format("a running sum is kept in {}: the error shrinks when dy is sent in {} parts, whose "
                    "gradients are added exactly; add in float32",
                    name_of(tested.precision()), parts));
  }
}

void blame_narrow_range(Finding& finding, const Case& checked,
                        const std::function<bool(const Case&)>& is_right) {
  if (finding.mistake || checked.precision() != DType::float16) return;
  for (const double factor : {0x1p-4, 0x1p4}) {
    Case scaled = checked;
    for (Tensor& input : scaled.inputs) {
      if (input.is_float())
        input = map(input, [factor](double v) { return v * factor; }).converted_to(input.dtype());
    }
    if (!is_right(scaled)) continue;
    Case wide = checked;
    convert_floats(wide, DType::float32);
    if (!is_right(wide)) return;
    return finding.blame(
        Mistake::narrow_range,
        fmt::format("an intermediate overflows or underflows in float16: the op is right in float32, "
                    "and in float16 at inputs 16 times {}",
                    factor < 1 ? "smaller" : "larger"));
  }
}

}  // namespace gradcheck
