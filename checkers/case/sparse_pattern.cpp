#include "checkers/case/sparse_pattern.h"

#include <map>
#include <numeric>

namespace gradcheck {
namespace {

bool comes_before(std::span<const Index> a, std::span<const Index> b) {
  return std::ranges::lexicographical_compare(a, b);
}

std::string entry_text(const SparsePattern& pattern, Index k) {
  return fmt::format("indices[{}] = {}", k, bracketed(pattern.entry(k)));
}

std::optional<std::string> entry_out_of_range(const SparsePattern& pattern) {
  const Shape grid = pattern.grid();
  for (Index k = 0; k < pattern.count(); ++k) {
    for (int axis = 0; axis < grid.rank(); ++axis) {
      const Index coordinate = pattern.entry(k)[axis];
      if (coordinate < 0 || coordinate >= grid[axis])
        return fmt::format("{}: {} is not in [0, {}){}", entry_text(pattern, k), coordinate, grid[axis],
                           pattern.block.size() > 1 ? ", which counts blocks" : "");
    }
  }
  return std::nullopt;
}

/// An entry, and a later one with the same coordinates.
std::optional<std::pair<Index, Index>> repeated_entry(const SparsePattern& pattern) {
  const std::vector<Index> order = pattern.row_major_order();
  const auto first = std::ranges::adjacent_find(
      order, [&](Index a, Index b) { return std::ranges::equal(pattern.entry(a), pattern.entry(b)); });
  return first == order.end() ? std::nullopt : std::optional(std::pair(first[0], first[1]));
}

std::optional<Index> entry_out_of_order(const SparsePattern& pattern) {
  for (Index k = 1; k < pattern.count(); ++k) {
    if (comes_before(pattern.entry(k), pattern.entry(k - 1))) return k;
  }
  return std::nullopt;
}

std::optional<std::string> gap_in_a_row(const SparsePattern& pattern) {
  const auto row = [&](Index k) { return pattern.entry(k).first(pattern.width() - 1); };
  Index next = 0;
  for (Index k = 0; k < pattern.count(); ++k, ++next) {
    if (k > 0 && !std::ranges::equal(row(k), row(k - 1))) next = 0;
    if (pattern.entry(k).back() != next)
      return fmt::format("{} leaves a gap: the next place in that ragged row is {}", entry_text(pattern, k),
                         next);
  }
  return std::nullopt;
}

}  // namespace

Shape SparsePattern::grid() const {
  Shape bounds = shape.before(width());
  for (int k = 0; k < block.rank(); ++k)
    bounds = bounds.with(batch_dims + k, shape[batch_dims + k] / block[k]);
  return bounds;
}

std::vector<Index> SparsePattern::place_of(std::span<const Index> element) const {
  std::vector<Index> place(entry(element[0]).begin(), entry(element[0]).end());
  for (int k = 0; k < block.rank(); ++k)
    place[batch_dims + k] = place[batch_dims + k] * block[k] + element[1 + k];
  for (int k = 1 + block.rank(); k < value_shape().rank(); ++k) place.push_back(element[k]);
  return place;
}

std::vector<Index> SparsePattern::row_major_order() const {
  std::vector<Index> order(count());
  std::iota(order.begin(), order.end(), 0);
  if (!is_sorted()) std::ranges::stable_sort(order, comes_before, [&](Index k) { return entry(k); });
  return order;
}

bool SparsePattern::is_sorted() const { return !entry_out_of_order(*this); }

bool SparsePattern::has_repeats() const { return repeated_entry(*this).has_value(); }

bool SparsePattern::is_same_as(const SparsePattern& other) const {
  return format == other.format && shape == other.shape && block == other.block &&
         batch_dims == other.batch_dims && rule.coalesced == other.rule.coalesced &&
         indices.dtype() == other.indices.dtype() && identical(indices, other.indices);
}

std::optional<std::string> SparsePattern::flaw() const {
  if (std::optional<std::string> outside = entry_out_of_range(*this)) return outside;
  const bool is_ordered = format == SparseFormat::ragged || rule.coalesced == true;
  const std::string_view kind = rule.coalesced == true ? "coalesced" : name_of(format);
  if (const auto pair = is_ordered || is_compressed() ? repeated_entry(*this) : std::nullopt)
    return fmt::format("{} repeats indices[{}], which a {} tensor cannot", entry_text(*this, pair->second),
                       pair->first, kind);
  if (const auto k = is_ordered && !is_compressed() ? entry_out_of_order(*this) : std::nullopt)
    return fmt::format("{} belongs before the entry above it, as a {} tensor is in row-major order",
                       entry_text(*this, *k), kind);
  if (format == SparseFormat::ragged) return gap_in_a_row(*this);
  if (batch_dims == 0) return std::nullopt;
  const std::vector<Index> even = even_entries();
  Index first_odd = 0;
  while (first_odd < std::ssize(even) && even[first_odd] == first_odd) ++first_odd;
  if (first_odd == count()) return std::nullopt;
  return fmt::format("{} gives its batch more entries than another has, and all need equally many",
                     entry_text(*this, first_odd));
}

SparsePattern SparsePattern::with_entries(std::span<const Index> kept) const {
  SparsePattern part = *this;
  part.indices = rows_of(indices, kept);
  return part;
}

std::vector<Index> SparsePattern::even_entries() const {
  std::map<std::span<const Index>, std::vector<Index>, decltype(&comes_before)> batches(comes_before);
  for (Index k = 0; k < count(); ++k) batches[entry(k).first(batch_dims)].push_back(k);
  Index each = std::ssize(batches) < shape.size(0, batch_dims) ? 0 : count();
  for (const auto& batch : batches) each = std::min<Index>(each, std::ssize(batch.second));
  std::vector<Index> kept;
  for (const auto& batch : batches)
    kept.insert(kept.end(), batch.second.begin(), batch.second.begin() + each);
  std::ranges::sort(kept);
  return kept;
}

Tensor rows_of(const Tensor& tensor, std::span<const Index> rows) {
  Tensor taken = Tensor::uninitialised(tensor.shape().with(0, std::ssize(rows)), tensor.dtype());
  const Index length = tensor.shape().size(1, tensor.rank());
  for (Index i = 0; i < taken.size(); ++i) {
    const Index from = rows[i / length] * length + i % length;
    if (tensor.is_float()) {
      taken.writable_floats()[i] = tensor.floats()[from];
    } else {
      taken.writable_integers()[i] = tensor.integers()[from];
    }
  }
  return taken;
}

}  // namespace gradcheck
