#pragma once

#include <array>
#include <optional>
#include <string>

#include "ops/tensor.h"

// Where a sparse input's values lie. The input itself is those values, so the numerics need not know.
namespace gradcheck {

enum class SparseFormat { coo, csr, csc, bsr, bsc, ragged };
constexpr std::array<std::string_view, 6> sparse_format_names{"coo", "csr", "csc", "bsr", "bsc", "ragged"};

constexpr std::string_view name_of(SparseFormat format) {
  return sparse_format_names[static_cast<std::size_t>(format)];
}

/// What a spec fixes. `fuzz` varies the rest.
struct PatternRule {
  std::optional<double> density = {};
  std::optional<int> batch_dims = {};
  std::optional<int> dense_dims = {};
  std::optional<Shape> block = {};
  std::optional<DType> index_dtype = {};
  std::optional<bool> coalesced = {};
  /// A framework leaves a valid pattern to its caller, so a bad one is tried only on request.
  bool takes_bad_values = false;

  [[nodiscard]] bool has_form_of(const PatternRule& other) const {
    return batch_dims == other.batch_dims && dense_dims == other.dense_dims && block == other.block &&
           index_dtype == other.index_dtype && coalesced == other.coalesced;
  }
};

struct SparsePattern {
  SparseFormat format = SparseFormat::coo;
  Shape shape = {};  ///< Of the dense array that it stands for.
  /// One row of coordinates for each entry, counted in blocks. The axes after those are dense.
  Tensor indices = {};
  Shape block = {};    ///< Two sizes for bsr and bsc, and else none.
  int batch_dims = 0;  ///< The first axes, at each place of which there are equally many entries.
  PatternRule rule = {};

  [[nodiscard]] bool is_compressed() const {
    return format != SparseFormat::coo && format != SparseFormat::ragged;
  }
  [[nodiscard]] bool has_blocks() const { return format == SparseFormat::bsr || format == SparseFormat::bsc; }
  [[nodiscard]] Index count() const { return indices.shape()[0]; }
  [[nodiscard]] int width() const { return static_cast<int>(indices.shape()[1]); }
  [[nodiscard]] int least_width() const {
    return format == SparseFormat::coo ? std::min(shape.rank(), 1) : 2;
  }
  [[nodiscard]] std::span<const Index> entry(Index k) const {
    return indices.integers().subspan(k * width(), width());
  }
  /// What each coordinate stays below.
  [[nodiscard]] Shape grid() const;
  [[nodiscard]] Shape value_shape() const { return Shape{count()} + block + shape.from(width()); }
  /// The place in the dense array of an element of the values.
  [[nodiscard]] std::vector<Index> place_of(std::span<const Index> element) const;

  /// The entries' numbers, in row-major order of their coordinates.
  [[nodiscard]] std::vector<Index> row_major_order() const;
  [[nodiscard]] bool is_sorted() const;
  [[nodiscard]] bool has_repeats() const;
  [[nodiscard]] bool is_same_as(const SparsePattern& other) const;
  /// Why it is not valid, with the entry that is to blame.
  [[nodiscard]] std::optional<std::string> flaw() const;

  /// With these entries, in this order.
  [[nodiscard]] SparsePattern with_entries(std::span<const Index> kept) const;
  /// The most entries that leave each batch with equally many.
  [[nodiscard]] std::vector<Index> even_entries() const;
};

/// These slices of the first axis, in this order.
Tensor rows_of(const Tensor& tensor, std::span<const Index> rows);

}  // namespace gradcheck
