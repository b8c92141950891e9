#include "fuzz/search/mutate.h"

#include <cmath>

#include "checkers/case/family/size_draws.h"
#include "checkers/case/pattern_draws.h"
#include "fuzz/shrink/reductions.h"
#include "ops/values.h"

namespace gradcheck {
namespace {

void change_a_size(Case& changed, Draw& draw) {
  const Shape chosen = axes_of(changed, static_cast<int>(draw.below(std::ssize(changed.inputs))));
  if (chosen.rank() == 0) return;
  const Index size = chosen[draw.small(0, chosen.rank() - 1)];
  auto new_size = draw.pick<Index>({size + 1, size - 1, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 63, 64, 65, 257, 0});
  if (new_size < 0 ||
      (new_size > size && changed.element_count() * new_size > 20000 * std::max<Index>(size, 1)))
    new_size = 1;
  for (int i = 0; i < std::ssize(changed.inputs); ++i) {
    const double growth = static_cast<double>(new_size) / static_cast<double>(std::max<Index>(size, 1));
    if (std::pow(growth, std::ranges::count(axes_of(changed, i), size)) > 20000) new_size = 1;
  }
  const auto is_index_of_it = [&](const Tensor& t) {
    return is_integer(t.dtype()) && t.size() > 0 && std::ranges::max(t.integers()) < size;
  };
  if (new_size == 0 && std::ranges::any_of(changed.inputs, is_index_of_it)) return;
  // The reference says for nothing whether equal sizes may differ.
  const bool tries_apart = changed.has_reference() && draw.one_in(2);
  for (int i = 0; i < std::ssize(changed.inputs); ++i) {
    Tensor& input = changed.inputs[i];
    // Integers below the old size may be indices along this axis.
    if (is_index_of_it(input) && new_size < size) {
      input = input.copy();
      for (Index& value : input.writable_integers()) value %= new_size;
    }
    for (int axis = 0; axis < axes_of(changed, i).rank(); ++axis) {
      if (axes_of(changed, i)[axis] == size && (!tries_apart || draw.one_in(2)))
        resize_input(changed, i, axis, new_size);
    }
  }
}

/// Another member of the seed's family. Often only some sizes change, so that a refusal has few suspects.
std::optional<Case> change_sizes(const Case& member, Index most_elements, Draw& draw) {
  const SizeFamily& family = *member.membership->family;
  std::optional<Sizes> wishes = draw_sizes(family, draw, most_elements);
  if (!wishes) return std::nullopt;
  const bool keeps_some = draw.one_in(2);
  for (auto& size : *wishes) {
    if (keeps_some && draw.one_in(2)) size.second = member.membership->sizes.at(size.first);
  }
  wishes = family.nearest(*wishes);
  if (!wishes || family.elements_at(*wishes).value_or(0) >
                     static_cast<double>(most_elements + 2 * member.element_count()))
    return std::nullopt;
  return with_sizes(member, *wishes);
}

Tensor new_indices(const Tensor& old, const Tensor& shown, const IndexRule& rule, Draw& draw) {
  Tensor values = draw_valid(old, rule, draw);
  // No probe can show that an op does not rely on an order.
  if (rule.is_guess && !rule.is_offsets() && shown.size() > 2 && std::ranges::is_sorted(shown.integers()))
    std::ranges::sort(values.writable_integers());
  return values;
}

Tensor new_values(const Tensor& old, const Tensor& shown, ValueStyle style, Draw& draw) {
  if (old.size() == 0 || shown.size() == 0) return old;
  if (old.is_float()) {
    const auto [low, high] = std::ranges::minmax(shown.floats());
    return std::isfinite(high - low) && high > low
               ? generate_values(old, floats_in("", {.low = low, .high = high}), style, draw)
               : old;
  }
  // Only integers that the case already holds are known to be valid, and their order may matter.
  Tensor values = old.copy();
  const Index width = old.rank() > 1 && old.shape().last() <= 4 ? old.shape().last() : 1;
  for (Index i = 0; i < values.size(); ++i) {
    if (draw.one_in(3))
      values.writable_integers()[i] = old.integers()[draw.below(old.size() / width) * width + i % width];
  }
  if (std::ranges::is_sorted(shown.integers())) {
    std::ranges::sort(values.writable_integers());
    values.writable_integers()[0] = std::ranges::min(old.integers());
  }
  return values;
}

}  // namespace

std::optional<Case> mutate(const Case& seed, Index most_elements, Draw& draw) {
  Case changed = seed;
  changed.expect = {};
  changed.layouts = {};
  changed.after.clear();
  changed.probes.reset();
  if (seed.far) return seed;
  if (!seed.membership || seed.membership->is_guess) changed.dys.reset();
  if (seed.membership) {
    std::optional<Case> other = change_sizes(changed, most_elements, draw);
    if (!other) return std::nullopt;
    changed = std::move(*other);
  } else if (seed.index_rules.empty()) {
    for (Index rounds = changed.inputs.empty() ? 0 : draw.below(3); rounds > 0; --rounds)
      change_a_size(changed, draw);
  }
  const ValueStyle style = draw.pick(
      {ValueStyle::plain, ValueStyle::plain, ValueStyle::plain, ValueStyle::zeros, ValueStyle::ties});
  for (std::size_t i = 0; i < changed.inputs.size(); ++i) {
    const SizeFamily::Generated* const generated =
        seed.membership ? seed.membership->family->rule_for(seed, i) : nullptr;
    if (seed.membership && (generated == nullptr || generated->has_data)) continue;
    if (const auto rule = changed.index_rules.find(static_cast<int>(i)); rule != changed.index_rules.end()) {
      changed.inputs[i] = new_indices(changed.inputs[i], seed.inputs[i], rule->second, draw);
    } else if (changed.inputs[i].is_float() || draw.one_in(2)) {
      changed.inputs[i] = new_values(changed.inputs[i], seed.inputs[i], style, draw);
    }
  }
  redraw_patterns(changed, draw);
  if (changed.broken_index_rule() || !changed.settle_in_domains()) return std::nullopt;
  changed.layouts.inputs.resize(draw.one_in(4) ? changed.inputs.size() : 0);
  for (Layout& layout : changed.layouts.inputs)
    layout = draw.pick({Layout::contiguous, Layout::transposed, Layout::strided});
  return changed;
}

}  // namespace gradcheck
