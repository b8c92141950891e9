#include "checkers/values/differences/column.h"

#include <map>

#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

Slopes per_unit(Slopes slopes, double distance) {
  slopes.value = map(slopes.value, [=](double value) { return value * (1 / distance); });
  slopes.bound = map(slopes.bound, [=](double bound) { return bound * (1 / distance); });
  for (Slopes::Step& step : slopes.if_rounding)
    step = {step.output, step.value / distance, step.bound / distance};
  if (slopes.if_flat) slopes.if_flat = std::make_shared<const Slopes>(per_unit(*slopes.if_flat, distance));
  return slopes;
}

/// The mean of two measurements, whose disagreement adds to the bound.
Slopes combined(const Slopes& a, const Slopes& b) {
  Slopes both = a;
  both.value = (a.value + b.value) * 0.5;
  both.bound = zip(a.bound, b.bound, [](double u, double v) { return std::max(u, v); }) +
               zip(a.value, b.value, [](double u, double v) { return std::abs(u - v); });
  both.jumps = a.jumps || b.jumps;
  both.is_rough = a.is_rough || b.is_rough;
  both.if_rounding.insert(both.if_rounding.end(), b.if_rounding.begin(), b.if_rounding.end());
  both.if_flat = a.if_flat && b.if_flat ? std::make_shared<const Slopes>(combined(*a.if_flat, *b.if_flat))
                                        : (a.if_flat ? a.if_flat : b.if_flat);
  return both;
}

/// The ladder's steps follow max(|x|, 1), but a sine turns as fast at 1e11, and 1 / x much faster at 1e-23.
void sharpen_by_close_up(Differencer& differencer, const Term& element, Slopes& column) {
  const Tensor& input = differencer.subject.input(element.tensor);
  const double size = std::abs(input.floats()[element.index]);
  const double eps = differencer.tuning.eps;
  if (!(size * eps >= smallest_normal(differencer.subject.precision()))) return;
  const auto direction = [&](double distance) {
    return Direction{{element.tensor, Elements(std::vector{element.index}), 0, 0, {element.sign * distance}}};
  };
  const double finest = differencer.finest_step(direction(1)) * scale_of(size);
  if (!column.is_rough && finest <= std::min(model::long_step, model::long_step_share * size)) return;

  const int rungs = std::min(model::close_up_rungs, (std::ilogb(model::coarsest_step / eps) - 1) / 2);
  const auto run = [&](double ulps) {
    const double distance = ulps * std::ldexp(eps, std::ilogb(size));
    return per_unit(differencer.close_up(direction(distance), rungs), distance);
  };
  const Slopes first = run(1);
  const Slopes close = combined(first, run(3));
  for (Index j = 0; j < close.value.size(); ++j) {
    const double value = close.value.floats()[j];
    const double bound = close.bound.floats()[j];
    double& old_value = column.value.writable_floats()[j];
    double& old_bound = column.bound.writable_floats()[j];
    const bool differs =
        bound < model::close_up_share * std::abs(value) &&
        std::abs(value - old_value) > bound + old_bound + model::close_up_share * std::abs(value);
    if (value == 0 || !(differs || model::close_up_sharpness * bound < old_bound)) continue;
    old_value = value;
    old_bound = bound;
    std::erase_if(column.if_rounding, [&](const Slopes::Step& step) { return step.output == j; });
  }
}

}  // namespace

std::pair<Direction, double> along_line(const Differencer& differencer, const std::vector<Term>& line,
                                        std::uint64_t seed) {
  const Subject& subject = differencer.subject;
  const double distance = std::abs(signed_unit(random_bits(seed, 0), differencer.tuning.ladder_bits)) *
                          scale_of(subject.input(line[0].tensor).floats()[line[0].index]);
  std::map<int, std::pair<std::vector<Index>, std::vector<double>>> parts;
  for (const Term& term : line) {
    parts[term.tensor].first.push_back(term.index);
    parts[term.tensor].second.push_back(term.sign * distance);
  }
  Direction direction;
  for (auto& part : parts)
    direction.push_back(
        {part.first, Elements(std::move(part.second.first)), 0, 0, std::move(part.second.second)});
  return {std::move(direction), distance};
}

Slopes measure_column(Differencer& differencer, const std::vector<Term>& line, std::uint64_t seed, int side) {
  std::array<Slopes, 2> runs;
  for (std::size_t k = 0; k < runs.size(); ++k) {
    const auto [direction, distance] = along_line(differencer, line, random_bits(seed, k));
    runs[k] = per_unit(side == 0 ? differencer.ladder(direction) : differencer.one_sided(direction, side),
                       distance);
  }
  Slopes column = combined(runs[0], runs[1]);
  if (side == 0 && line.size() == 1) sharpen_by_close_up(differencer, line[0], column);
  return column;
}

}  // namespace gradcheck
