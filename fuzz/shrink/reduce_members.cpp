#include <set>

#include "checkers/case/family/size_family.h"
#include "checkers/case/reference.h"
#include "checkers/case/spellings.h"
#include "checkers/io/input_error.h"
#include "fuzz/shrink/reductions.h"

namespace gradcheck {
namespace {

/// Those that differ. Cutting comes first, so that no step is larger than both ends.
std::vector<int> axes_to_resize(const Shape& from, const Shape& to) {
  std::vector<int> axes;
  for (const bool cuts : {true, false}) {
    for (int axis = 0; axis < to.rank(); ++axis) {
      if (cuts ? to[axis] < from[axis] : to[axis] > from[axis]) axes.push_back(axis);
    }
  }
  return axes;
}

/// Integers that nothing describes may be indices along any axis that is long enough for them.
bool keep_below_sizes(Tensor& values, Index largest, const Sizes& before, const Sizes& after) {
  for (const auto& size : after) {
    if (before.at(size.first) <= largest || size.second > largest || values.size() == 0) continue;
    if (size.second == 0) return false;
    values = values.copy();
    for (Index& value : values.writable_integers()) value = std::min(value, size.second - 1);
  }
  return true;
}

void resize_attributes(Case& edited, const SizeFamily& family, const Sizes& sizes) {
  for (const SizeFamily::SizedAttribute& attribute : family.attributes) {
    Node& node = edited.nodes[attribute.node];
    const Attribute value = sized_attribute(attribute.pattern, attribute.name, sizes);
    const std::string name = node.reference != nullptr
                                 ? canonical_attribute(node.reference->signature, attribute.name)
                                 : attribute.name;
    node.attributes[name] = node.reference != nullptr ? canonical_value(name, value) : value;
  }
}

std::optional<Case> resized_member(const Case& current, const Sizes& sizes, Index start) {
  const Membership& membership = *current.membership;
  const SizeFamily& family = *membership.family;
  Case edited = current;
  edited.membership->sizes = sizes;
  for (int i = 0; i < std::ssize(current.inputs); ++i) {
    const SizeFamily::Generated* const rule = family.rule_for(current, i);
    if (rule == nullptr) continue;
    const Tensor& old = current.inputs[i];
    Tensor& input = edited.inputs[i];
    const Shape shape = rule->has_data ? Shape() : rule->shape_at(sizes);
    for (const int axis : axes_to_resize(axes_of(current, i), shape))
      resize_input(edited, i, axis, shape[axis], start);
    if (rule->bound) {
      const IndexRule& before = current.index_rules.at(i);
      const Index bound = edited.index_rules.at(i).size = rule->bound->value(sizes);
      if (before.is_offsets() && !fits(bound, input.dtype())) return std::nullopt;
      if (!rule->has_data) input = refitted(input, before, bound, find_violation(old, before).has_value());
    } else if (membership.is_guess && is_integer(old.dtype()) && old.size() > 0 &&
               !keep_below_sizes(input, std::ranges::max(old.integers()), membership.sizes, sizes)) {
      return std::nullopt;
    }
  }
  for (std::size_t k = 0; edited.dys && k < std::min(edited.dys->size(), family.dys.size()); ++k) {
    Tensor& dy = (*edited.dys)[k];
    const std::optional<SizeFamily::Generated>& rule = family.dys[k];
    if (!dy || !rule || rule->has_data || rule->shape_at(sizes).rank() != dy.rank()) continue;
    const Shape shape = rule->shape_at(sizes);
    for (const int axis : axes_to_resize(dy.shape(), shape)) dy = resized(dy, axis, shape[axis], start);
  }
  resize_attributes(edited, family, sizes);
  if (!edited.settle_in_domains()) return std::nullopt;
  if (current.has_reference()) refit_indices(edited, input_rules(current), 0, 0);
  return edited;
}

}  // namespace

std::optional<Case> with_sizes(const Case& member, const Sizes& wishes, Index start) {
  const SizeFamily& family = *member.membership->family;
  const std::optional<Sizes> sizes = family.nearest(wishes);
  if (!sizes || !family.elements_at(*sizes)) return std::nullopt;
  try {
    return resized_member(member, *sizes, start);
  } catch (const OpError&) {
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // The expression of an attribute or a dy has no value at these sizes.
  }
}

bool offer_smaller_members(const Case& current, const Offer& offer) {
  const Sizes& sizes = current.membership->sizes;
  const auto offer_sizes = [&](const Sizes& wishes, Index start) {
    std::optional<Case> edited = with_sizes(current, wishes, start);
    return edited && edited->membership->sizes != sizes && offer(std::move(*edited));
  };
  Sizes filled = sizes;
  for (auto& size : filled) size.second = std::max<Index>(size.second, 1);
  if (filled != sizes && offer_sizes(filled, 0)) return true;

  std::vector<std::pair<Index, std::string>> largest_first;
  for (const auto& size : sizes) largest_first.emplace_back(size.second, size.first);
  std::sort(largest_first.rbegin(), largest_first.rend());
  // A long size is often the cause, and every other size then multiplies the time of each check.
  for (const Index rest : {1, 2}) {
    Sizes wishes = sizes;
    for (std::size_t k = 1; k < largest_first.size(); ++k)
      wishes[largest_first[k].second] = std::min(largest_first[k].first, rest);
    if (offer_sizes(wishes, 0)) return true;
  }
  for (const auto& [size, name] : largest_first) {
    for (const Index smaller : sizes_below(size)) {
      Sizes wishes = sizes;
      wishes[name] = smaller;
      for (const Index start : window_starts(size, smaller)) {
        if (offer_sizes(wishes, start)) return true;
      }
    }
  }
  return false;
}

bool stays_in_family(const Case& candidate, const Case& current) {
  if (!current.membership) return true;
  if (!candidate.membership || candidate.inputs.size() != current.inputs.size()) return false;
  const SizeFamily& family = *candidate.membership->family;
  for (std::size_t i = 0; i < current.inputs.size(); ++i) {
    const SizeFamily::Generated* const rule = family.rule_for(current, i);
    const SparsePattern* const pattern = current.pattern_of(i);
    if ((rule == nullptr || rule->has_data) &&
        (!identical(candidate.inputs[i], current.inputs[i]) ||
         (pattern != nullptr && !pattern->is_same_as(*candidate.pattern_of(i)))))
      return false;
  }
  return family.holds(candidate, candidate.membership->sizes);
}

}  // namespace gradcheck
