#include "checkers/case/triggers.h"

#include <cmath>

#include "checkers/case/reference.h"

namespace gradcheck {
namespace {

/// One of the inputs that are not empty and that `fits` takes.
template <class Fits>
std::optional<int> pick_input(const Case& changed, Draw& draw, const Fits& fits) {
  std::vector<int> candidates;
  for (int i = 0; i < std::ssize(changed.inputs); ++i) {
    if (changed.inputs[i].size() > 0 && fits(i)) candidates.push_back(i);
  }
  return candidates.empty() ? std::nullopt : std::optional(candidates[draw.below(std::ssize(candidates))]);
}

bool plant_sentinel(Case& changed, Draw& draw) {
  const ValueRules rules = input_rules(changed);
  const std::optional<int> input = pick_input(changed, draw, [&](int i) {
    const ValueRule& rule = rules[i];
    if (rule.bounds)
      return rule.bounds->rank() > 0 && rule.checked && !rule.sorted && !rule.may_be_negative &&
             !rule.distinct && !rule.starts_at_zero;
    const auto declared = changed.index_rules.find(i);
    return !changed.has_reference() && declared != changed.index_rules.end() &&
           declared->second.takes_bad_values() && !declared->second.is_offsets() &&
           !declared->second.is_guess;
  });
  if (!input) return false;
  Tensor values = changed.inputs[*input].copy();
  const auto [lowest, highest] = limits_of(values.dtype());
  std::vector<Index> sentinels{-100, 255, -1, -100, lowest, highest, 255, UINT16_MAX, -2};
  std::erase_if(sentinels, [&](Index value) { return !fits(value, values.dtype()); });
  const Index sentinel = sentinels[draw.below(std::ssize(sentinels))];
  const Index position = draw.below(values.size());
  values.writable_integers()[position] = sentinel;
  const std::optional<Shape>& bounds = rules[*input].bounds;
  // Padding comes in runs, and a loss that is all padding divides by zero.
  if (!bounds && draw.one_in(4)) std::ranges::fill(values.writable_integers().subspan(position), sentinel);
  changed.inputs[*input] = values;
  changed.expect = {};
  const Index size =
      bounds ? (*bounds)[static_cast<int>(position % bounds->rank())] : changed.index_rules.at(*input).size;
  if (sentinel < 0 || sentinel >= size) changed.expect.error = ErrorKind::index_out_of_range;
  return true;
}

bool uncover_rows(Case& changed, Draw& draw) {
  const std::optional<int> input = pick_input(changed, draw, [&](int i) {
    const auto rule = changed.index_rules.find(i);
    return rule != changed.index_rules.end() && rule->second.is_offsets() && rule->second.size > 0 &&
           rule->second.takes_bad_values() && !rule->second.is_guess && !changed.has_reference();
  });
  if (!input) return false;
  const Index size = changed.index_rules.at(*input).size;
  const Index ends = draw.below(3);
  const Index margin = 1 + draw.below(size / 2);
  const Index first = ends == 0 ? 0 : margin;
  const Index last = ends == 1 ? size : std::max(first, size - margin);
  Tensor& values = changed.inputs[*input] = changed.inputs[*input].copy();
  for (Index& value : values.writable_integers()) value = std::clamp(value, first, last);
  changed.expect = {};
  return true;
}

/// One element, a row or all. A stray access from the first or the last row is the one that leaves the
/// buffer.
std::span<double> some_part_of(Tensor& values, Draw& draw) {
  const Index length = values.rank() > 0 ? values.shape().last() : 1;
  const std::span<double> all = values.writable_floats();
  switch (draw.below(5)) {
    case 0: return all;
    case 1: return all.first(length);
    case 2: return all.last(length);
    case 3: return all.subspan(draw.below(values.size() / length) * length, length);
    default: return all.subspan(draw.below(values.size()), 1);
  }
}

bool plant_floats(Trigger trigger, Case& changed, Draw& draw) {
  const ValueRules rules = input_rules(changed);
  const std::optional<int> input = pick_input(changed, draw, [&](int i) {
    const InputTraits traits = changed.traits_of(i);
    const bool is_free = changed.traits.empty() ? changed.has_reference() : traits.is_drawn;
    return changed.inputs[i].is_float() && is_free && !traits.domain &&
           (trigger == Trigger::tiny ? rules[i].input.empty() : !traits.range);
  });
  if (!input) return false;
  Tensor values = changed.inputs[*input].converted_to(DType::float64).copy();
  const std::span<double> part = some_part_of(values, draw);
  if (trigger == Trigger::non_finite) {
    std::ranges::fill(part, draw.pick<double>({NAN, NAN, infinity, -infinity}));
  } else {
    const double scale = std::pow(10.0, -draw.pick({2, 3, 4, 5, 6, 8}));
    for (double& value : part) value *= scale;
  }
  const auto range = changed.traits_of(*input).range;
  if (range && !lies_in(values, *range)) return false;
  changed.inputs[*input] = values.converted_to(changed.inputs[*input].dtype());
  changed.expect = {};
  changed.crashes_only = changed.crashes_only || trigger == Trigger::non_finite;
  changed.may_be_refused = true;
  return true;
}

}  // namespace

bool plant(Trigger trigger, Case& changed, Draw& draw) {
  if (changed.expect.error || !changed.numeric) return false;
  if (trigger == Trigger::sentinel) return plant_sentinel(changed, draw);
  return trigger == Trigger::uncovered ? uncover_rows(changed, draw) : plant_floats(trigger, changed, draw);
}

}  // namespace gradcheck
