#include "fuzz/search/guess_indices.h"

namespace gradcheck {
namespace {

template <class Change>
bool runs_after(const Case& seed, int input, const ForwardProbe& probe, const Change& change) {
  Case changed = seed;
  changed.inputs[input] = seed.inputs[input].copy();
  change(changed.inputs[input].writable_integers());
  return probe(changed) == Response::runs;
}

bool runs_with_last(const Case& seed, int input, const ForwardProbe& probe, Index value) {
  return fits(value, seed.inputs[input].dtype()) &&
         runs_after(seed, input, probe, [&](std::span<Index> values) { values.back() = value; });
}

bool another_input_has_size(const Case& seed, int input, Index size) {
  for (int i = 0; i < std::ssize(seed.inputs); ++i) {
    if (i != input && std::ranges::count(seed.inputs[i].shape(), size) > 0) return true;
  }
  return false;
}

bool seem_offsets(const Case& seed, int input, const ForwardProbe& probe, bool takes_anything) {
  const Tensor& values = seed.inputs[input];
  const Index last = values.integers().back();
  if (values.rank() != 1 || last == 0 || !obeys(values, {IndexRule::Kind::offsets, last}) ||
      !another_input_has_size(seed, input, last))
    return false;
  if (takes_anything) return values.size() > 2;
  if (runs_with_last(seed, input, probe, last + 1)) return false;
  // Indices that happen to be in order, and to reach the last row, can also go backwards.
  return !another_input_has_size(seed, input, last + 1) || !takes_reversed(seed, input, probe);
}

}  // namespace

std::optional<IndexRule> guess_index_rule(const Case& seed, int input, const ForwardProbe& probe) {
  const Tensor& values = seed.inputs[input];
  if (!is_integer(values.dtype()) || values.size() == 0 || std::ranges::min(values.integers()) < 0)
    return std::nullopt;
  Index taken = std::ranges::max(values.integers());
  Index refused = seed.element_count() + 2;  // No axis, and no product of axes, is this long.
  if (taken >= refused) return std::nullopt;
  const bool takes_anything = runs_with_last(seed, input, probe, refused);
  if (seem_offsets(seed, input, probe, takes_anything))
    return IndexRule{IndexRule::Kind::offsets, taken, true};
  if (takes_anything) return std::nullopt;
  while (refused - taken > 1) {
    const Index middle = taken + (refused - taken) / 2;
    (runs_with_last(seed, input, probe, middle) ? taken : refused) = middle;
  }
  // Coordinates with a bound each, a permutation, or lengths that start at 1 are no plain indices.
  for (const Index value : {Index{0}, taken}) {
    if (!runs_after(seed, input, probe, [&](std::span<Index> all) { std::ranges::fill(all, value); }))
      return std::nullopt;
  }
  return IndexRule{IndexRule::Kind::indices, refused, true};
}

bool takes_reversed(const Case& seed, int input, const ForwardProbe& probe) {
  return runs_after(seed, input, probe, [](std::span<Index> all) { std::ranges::reverse(all); });
}

bool is_enforced(const Case& seed, int input, const ForwardProbe& probe) {
  const Index highest = seed.index_rules.at(input).highest();
  return seed.inputs[input].size() > 0 && highest < INT64_MAX &&
         !runs_with_last(seed, input, probe, highest + 1);
}

}  // namespace gradcheck
