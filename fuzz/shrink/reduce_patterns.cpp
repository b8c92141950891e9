#include <numeric>

#include "fuzz/shrink/reductions.h"

namespace gradcheck {
namespace {

/// Keeps these entries of a sparse input, less those that would leave its batches uneven.
void keep_entries(Case& edited, int input, const SparsePattern& all, const Tensor& values,
                  std::span<const Index> kept) {
  const SparsePattern some = all.with_entries(kept);
  const std::vector<Index> even = some.even_entries();
  SparsePattern pattern = some.with_entries(even);
  const int last = pattern.width() - 1;
  for (Index k = 0; pattern.format == SparseFormat::ragged && k < pattern.count(); ++k) {
    const bool goes_on =
        k > 0 && std::ranges::equal(pattern.entry(k).first(last), pattern.entry(k - 1).first(last));
    pattern.indices.writable_integers()[k * pattern.width() + last] =
        goes_on ? pattern.entry(k - 1)[last] + 1 : 0;
  }
  edited.set_sparse(input, std::move(pattern), rows_of(rows_of(values, kept), even));
}

void resize_sparse(Case& edited, int input, int axis, Index size, Index start) {
  SparsePattern pattern = *edited.pattern_of(input);
  Tensor values = edited.inputs[input];
  const Index before = pattern.grid()[axis];
  const bool was_sorted = pattern.is_sorted();
  pattern.shape = pattern.shape.with(axis, size);
  if (axis >= pattern.width()) {
    values = resized(values, 1 + pattern.block.rank() + axis - pattern.width(), size, start);
    return edited.set_sparse(input, std::move(pattern), std::move(values));
  }
  require(fits(size, pattern.indices.dtype()), "the indices cannot count that far");
  if (const int side = axis - pattern.batch_dims; pattern.has_blocks() && side >= 0) {
    const Index length = std::gcd(size, pattern.block[side]);
    require(!pattern.rule.block || length == pattern.block[side], "the blocks do not tile that size");
    start /= pattern.block[side];
    pattern.block = pattern.block.with(side, length);
    values = resized(values, 1 + side, length);
  }
  const Index after = pattern.grid()[axis];
  pattern.indices = pattern.indices.copy();
  std::vector<Index> kept;
  for (Index k = 0; k < pattern.count(); ++k) {
    Index& coordinate = pattern.indices.writable_integers()[k * pattern.width() + axis];
    const bool is_bad = coordinate < 0 || coordinate >= before;
    if (!is_bad && after < before) coordinate = (coordinate + before - start % before) % before;
    if (is_bad && coordinate > 0 && coordinate < INT32_MAX && after < before) coordinate -= before - after;
    if (is_bad || coordinate < after) kept.push_back(k);
  }
  if (was_sorted) {
    std::ranges::stable_sort(kept, [&](Index a, Index b) {
      return std::ranges::lexicographical_compare(pattern.entry(a), pattern.entry(b));
    });
  }
  keep_entries(edited, input, pattern, values, kept);
}

void drop_sparse_axis(Case& edited, int input, int axis) {
  SparsePattern pattern = *edited.pattern_of(input);
  Tensor values = edited.inputs[input];
  if (axis >= pattern.width()) {
    const int own = 1 + pattern.block.rank() + axis - pattern.width();
    values = values.viewed_as(values.shape().before(own) + values.shape().from(own + 1));
  } else {
    require(axis < pattern.batch_dims ||
                (!pattern.is_compressed() && pattern.width() - pattern.batch_dims > pattern.least_width()),
            "the format needs this axis");
    pattern.indices = without_coordinate(pattern.indices, axis);
    pattern.batch_dims -= static_cast<int>(axis < pattern.batch_dims);
  }
  pattern.shape = pattern.shape.before(axis) + pattern.shape.from(axis + 1);
  pattern.rule.batch_dims.reset();
  pattern.rule.dense_dims.reset();
  edited.set_sparse(input, std::move(pattern), std::move(values));
}

bool offer_plainer_pattern(const Case& current, int input, const Offer& offer) {
  const SparsePattern& pattern = *current.pattern_of(input);
  const auto offer_entries = [&](const SparsePattern& all, std::span<const Index> kept) {
    Case edited = current;
    keep_entries(edited, input, all, current.inputs[input], kept);
    return !edited.pattern_of(input)->is_same_as(pattern) && offer(std::move(edited));
  };
  std::vector<Index> all(pattern.count());
  std::iota(all.begin(), all.end(), 0);
  SparsePattern plain = pattern;
  plain.indices = pattern.indices.converted_to(pattern.rule.index_dtype.value_or(DType::int64));
  if (offer_entries(plain, all)) return true;
  plain = pattern;
  if (pattern.format == SparseFormat::coo) plain.batch_dims = pattern.rule.batch_dims.value_or(0);
  if (offer_entries(plain, all) || offer_entries(pattern, pattern.row_major_order())) return true;
  constexpr Index most_parts = 16;
  for (Index parts = 2; parts / 2 < pattern.count() && parts <= most_parts; parts *= 2) {
    for (Index part = 0; part < parts; ++part) {
      std::vector<Index> kept = all;
      std::erase_if(kept, [&](Index k) { return k * parts / pattern.count() == part; });
      if (offer_entries(pattern, kept)) return true;
    }
  }
  return false;
}

}  // namespace

Shape axes_of(const Case& any, int input) {
  const SparsePattern* const pattern = any.pattern_of(input);
  return pattern != nullptr ? pattern->shape : any.inputs[input].shape();
}

void resize_input(Case& edited, int input, int axis, Index size, Index start) {
  if (edited.pattern_of(input) != nullptr) return resize_sparse(edited, input, axis, size, start);
  edited.inputs[input] = resized(edited.inputs[input], axis, size, start);
}

void drop_axis(Case& edited, int input, int axis) {
  resize_input(edited, input, axis, 1);
  if (edited.pattern_of(input) != nullptr) return drop_sparse_axis(edited, input, axis);
  Tensor& tensor = edited.inputs[input];
  tensor = tensor.viewed_as(tensor.shape().before(axis) + tensor.shape().from(axis + 1));
}

bool offer_plainer_patterns(const Case& current, const Offer& offer) {
  for (int i = 0; i < std::ssize(current.inputs); ++i) {
    if (current.pattern_of(i) != nullptr && offer_plainer_pattern(current, i, offer)) return true;
  }
  return false;
}

}  // namespace gradcheck
