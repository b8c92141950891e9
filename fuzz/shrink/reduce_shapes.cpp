#include <bit>
#include <numeric>
#include <set>

#include "checkers/case/reference.h"
#include "fuzz/shrink/reductions.h"

namespace gradcheck {
namespace {

constexpr Index long_size = 1024;

struct Axis {
  int input;
  int axis;
};

std::vector<Index*> integers_in(Case& edited) {
  std::vector<Index*> found;
  const std::function<void(Attribute&)> collect = [&](Attribute& attribute) {
    if (auto* integer = std::get_if<Index>(&attribute.value)) found.push_back(integer);
    if (auto* list = std::get_if<Attribute::List>(&attribute.value)) std::ranges::for_each(*list, collect);
  };
  for (Node& node : edited.nodes) {
    for (auto& attribute : node.attributes) {
      if (attribute.first.find("ax") == std::string::npos && attribute.first != "perm" &&
          attribute.first != "batch_dims")
        collect(attribute.second);
    }
  }
  return found;
}

/// The subsets of `count` things that are not empty, largest first; of many things, only all and each.
std::vector<std::uint64_t> subsets(std::size_t count) {
  constexpr std::size_t few = 8;
  std::vector<std::uint64_t> masks(count <= few ? (1U << count) - 1 : 0);
  std::iota(masks.begin(), masks.end(), 1);
  std::stable_sort(masks.begin(), masks.end(),
                   [](auto a, auto b) { return std::popcount(a) > std::popcount(b); });
  if (count > few) masks.push_back(~std::uint64_t{0});
  for (std::size_t k = 0; count > few && k < std::min<std::size_t>(count, 64); ++k)
    masks.push_back(std::uint64_t{1} << k);
  return masks;
}

bool has_bit(std::uint64_t mask, std::size_t k) { return (mask >> std::min<std::size_t>(k, 63) & 1) != 0; }

/// Declared bounds of the old size follow it.
void refit_declared_indices(Case& edited, const Case& current, Index old_size, Index new_size) {
  for (auto& [input, rule] : edited.index_rules) {
    const Index bound = rule.size == old_size ? new_size : rule.size;
    const bool is_bad = find_violation(current.inputs[input], rule).has_value();
    edited.inputs[input] = refitted(edited.inputs[input], rule, bound, is_bad);
    rule.size = bound;
  }
}

/// Changes some of the axes and attribute values that have one size, since they may belong together.
bool offer_resized(const Case& current, Index size, Index new_size, Index start, const Offer& offer) {
  std::vector<Axis> axes;
  for (int i = 0; i < std::ssize(current.inputs); ++i) {
    for (int axis = 0; axis < axes_of(current, i).rank(); ++axis) {
      if (axes_of(current, i)[axis] == size) axes.push_back({i, axis});
    }
  }
  Case probe = current;
  const std::vector<Index*> integers = integers_in(probe);
  std::vector<std::size_t> equal;
  for (std::size_t k = 0; k < integers.size(); ++k) {
    if (*integers[k] == size) equal.push_back(k);
  }
  const ValueRules before = input_rules(current);
  std::vector<std::uint64_t> masks = subsets(axes.size() + equal.size());
  // Nothing says which of the axes a declared bound belongs to, so it moves with all of them.
  if (std::ranges::any_of(current.index_rules, [&](const auto& rule) { return rule.second.size == size; }))
    masks.resize(std::min<std::size_t>(masks.size(), 1));
  for (const std::uint64_t mask : masks) {
    try {
      Case edited = current;
      for (std::size_t k = 0; k < axes.size(); ++k) {
        if (has_bit(mask, k)) resize_input(edited, axes[k].input, axes[k].axis, new_size, start);
      }
      const std::vector<Index*> own = integers_in(edited);
      for (std::size_t k = 0; k < equal.size(); ++k) {
        if (has_bit(mask, axes.size() + k)) *own[equal[k]] = new_size;
      }
      refit_indices(edited, before, size, new_size);
      refit_declared_indices(edited, current, size, new_size);
      if (offer(std::move(edited))) return true;
    } catch (const OpError&) {
      continue;
    }
  }
  return false;
}

bool names_axes(const std::string& attribute) {
  return attribute == "axis" || attribute == "axes" || attribute == "perm";
}

/// The attributes after axis `gone` of `rank` axes has been removed.
void renumber_attributes(Node& node, int gone, int rank) {
  const auto renumber = [&](Attribute& attribute) {
    auto* const axis = std::get_if<Index>(&attribute.value);
    if (axis != nullptr && *axis > gone) --*axis;
    if (axis != nullptr && *axis < 0 && *axis + rank < gone) ++*axis;
  };
  for (auto& [name, attribute] : node.attributes) {
    auto* const list = std::get_if<Attribute::List>(&attribute.value);
    if (list == nullptr) {
      if (names_axes(name) || name == "batch_dims") renumber(attribute);
    } else if (names_axes(name)) {
      std::erase_if(*list, [&](const Attribute& item) {
        return item == Attribute(gone) || item == Attribute(gone - rank);
      });
      std::ranges::for_each(*list, renumber);
    } else if (std::ssize(*list) == rank) {
      list->erase(list->begin() + gone);
    }
  }
}

/// With the attributes as they were, renumbered, and renumbered with a coordinate dropped from the indices.
bool offer_with_axis_gone(const Case& edited, int axis, int rank, const Offer& offer) {
  Case renumbered = edited;
  for (Node& node : renumbered.nodes) renumber_attributes(node, axis, rank);
  const auto same_attributes = [](const Node& a, const Node& b) { return a.attributes == b.attributes; };
  if (offer(renumbered) ||
      (!std::ranges::equal(edited.nodes, renumbered.nodes, same_attributes) && offer(edited)))
    return true;
  bool has_coordinates = false;
  for (int i = 0; i < std::ssize(renumbered.inputs); ++i) {
    Tensor& input = renumbered.inputs[i];
    if (renumbered.pattern_of(i) != nullptr || !is_integer(input.dtype()) || input.rank() < 1 ||
        input.shape().last() < std::max(2, axis + 1))
      continue;
    input = without_coordinate(input, axis);
    has_coordinates = true;
  }
  return has_coordinates && offer(std::move(renumbered));
}

}  // namespace

Tensor without_coordinate(const Tensor& indices, int column) {
  const Index depth = indices.shape().last();
  Tensor kept = Tensor::uninitialised(indices.shape().with(indices.rank() - 1, depth - 1), indices.dtype());
  for (Index k = 0; k < kept.size(); ++k) {
    const Index own = k % (depth - 1);
    kept.writable_integers()[k] = indices.integers()[k / (depth - 1) * depth + own + (own >= column ? 1 : 0)];
  }
  return kept;
}

void refit_indices(Case& edited, const ValueRules& before, Index old_size, Index new_size) {
  const ValueRules after = input_rules(edited);
  for (std::size_t i = 0; i < edited.inputs.size(); ++i) {
    Tensor& tensor = edited.inputs[i];
    if (!is_integer(tensor.dtype()) || edited.index_rules.contains(static_cast<int>(i))) continue;
    tensor = tensor.copy();
    const bool is_known = before[i].bounds && after[i].bounds &&
                          before[i].bounds->rank() == after[i].bounds->rank() && after[i].bounds->rank() > 0;
    if (!is_known &&
        (edited.has_reference() || tensor.size() == 0 || std::ranges::max(tensor.integers()) >= old_size))
      continue;
    for (Index k = 0; k < tensor.size(); ++k) {
      const int axis = is_known ? static_cast<int>(k % after[i].bounds->rank()) : 0;
      const Index was = is_known ? (*before[i].bounds)[axis] : old_size;
      const Index now = is_known ? (*after[i].bounds)[axis] : new_size;
      Index& value = tensor.writable_integers()[k];
      if (value >= was && was > now && edited.expect.error) {
        value -= value < INT32_MAX ? was - now : 0;
      } else if (value >= now && now > 0 && !(edited.expect.error && value >= was)) {
        // What needs a long axis mostly needs an index near its end.
        value = after[i].sorted || was > long_size ? now - 1 : value % now;
      }
    }
  }
}

std::set<Index> sizes_below(Index size) {
  if (size <= 1) return {};
  std::set<Index> sizes{1, std::min<Index>(2, size - 1), size / 2};
  if (size <= long_size) sizes.insert(size - 1);
  // One step at a time would take too many checks, and faults begin at powers of two.
  for (Index power = 32; size > 64 && power < size; power *= 2)
    sizes.insert({power, std::min(power + 1, size - 1)});
  return sizes;
}

std::set<Index> window_starts(Index size, Index smaller) {
  if (size > long_size) return {0, size - smaller};
  // Going round the end, the windows of size - 1 drop each slice in turn.
  return {0, size - smaller, size / 2, size - 1};
}

Tensor resized(const Tensor& tensor, int axis, Index size, Index start) {
  const Shape& shape = tensor.shape();
  Tensor result = Tensor::zeros(shape.with(axis, size), tensor.dtype());
  const Index inner = shape.size(axis + 1, shape.rank());
  for (Index i = 0; i < result.size(); ++i) {
    const Index from =
        tensor.size() == 0
            ? -1
            : (i / inner / size * shape[axis] + (start + i / inner % size) % shape[axis]) * inner + i % inner;
    if (tensor.is_float()) {
      result.writable_floats()[i] =
          from < 0 ? 0.75 + 0.125 * static_cast<double>(i % 16) : tensor.floats()[from];
    } else {
      result.writable_integers()[i] =
          from < 0 ? static_cast<Index>(tensor.dtype() == DType::boolean) : tensor.integers()[from];
    }
  }
  return result;
}

bool offer_filled_axes(const Case& current, const Offer& offer) {
  const bool is_empty =
      std::ranges::any_of(current.inputs, [](const Tensor& input) { return input.size() == 0; });
  return is_empty && offer_resized(current, 0, 1, 0, offer);
}

bool offer_smaller_sizes(const Case& current, const Offer& offer) {
  std::set<Index, std::greater<>> sizes;
  for (int i = 0; i < std::ssize(current.inputs); ++i) {
    for (const Index size : axes_of(current, i)) sizes.insert(size);
  }
  Case probe = current;
  for (const Index* integer : integers_in(probe)) sizes.insert(*integer);
  for (const Index size : sizes) {
    if (size <= 1) break;
    for (const Index smaller : sizes_below(size)) {
      for (const Index start : window_starts(size, smaller)) {
        if (offer_resized(current, size, smaller, start, offer)) return true;
      }
    }
  }
  return false;
}

bool offer_lower_ranks(const Case& current, const Offer& offer) {
  for (int leader = 0; leader < std::ssize(current.inputs); ++leader) {
    const Shape shape = axes_of(current, leader);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] > 1) continue;
      // The other inputs lose the same axis, counted from the front or from the back, or keep theirs.
      std::vector<Axis> partners;
      for (int i = leader + 1; i < std::ssize(current.inputs); ++i) {
        const Shape other = axes_of(current, i);
        for (const int own : std::set{axis, axis + other.rank() - shape.rank()}) {
          if (own >= 0 && own < other.rank() && other[own] == shape[axis]) partners.push_back({i, own});
        }
      }
      std::vector<std::uint64_t> masks = subsets(partners.size());
      masks.push_back(0);
      for (const std::uint64_t mask : masks) {
        Case edited = current;
        try {
          drop_axis(edited, leader, axis);
          for (std::size_t k = 0; k < partners.size(); ++k) {
            // Of an input's two partners, the last one counts.
            const bool is_last = k + 1 == partners.size() || partners[k + 1].input != partners[k].input ||
                                 !has_bit(mask, k + 1);
            if (has_bit(mask, k) && is_last) drop_axis(edited, partners[k].input, partners[k].axis);
          }
        } catch (const OpError&) {
          continue;
        }
        if (offer_with_axis_gone(edited, axis, shape.rank(), offer)) return true;
      }
    }
  }
  return false;
}

}  // namespace gradcheck
