#pragma once

#include "checkers/values/compare/field.h"

// The tests of a field. Rounding errors are small and centred, and most faults are not.
namespace gradcheck {

/// An error that rounding does not explain.
struct Excess {
  enum class Kind {
    entry,         ///< Single entries are too far off.
    slice,         ///< One row, column or tile is, where the others are not.
    scatter,       ///< Most entries are a little too far off.
    factor,        ///< The errors lean along the true values,
    offset,        ///< or to one side,
    slice_factor,  ///< or do the first in one slice.
  };

  Kind kind;
  std::vector<Index> entries;  ///< Those that show it, the clearest first.
  /// In deviations for a slice, a scatter and an offset; as a share for a factor.
  double measured = 0;
  double allowed = 0;

  [[nodiscard]] bool is_about_sizes() const { return kind <= Kind::scatter; }
  /// What the entry may be off by, if others are off with it.
  [[nodiscard]] double bound(const Field& field, Index i) const;
  [[nodiscard]] std::string describe() const;
};

std::optional<Excess> find_excess(const Field& field);

// Its parts, in their order.
std::optional<Excess> find_lone_entries(const Field& field);
/// A factor or an offset of the whole tensor.
std::optional<Excess> find_lean(const Field& field);
std::optional<Excess> find_scatter(const Field& field);
std::optional<Excess> find_odd_slice(const Field& field);

/// The share by which all entries together are too large, and the share from which that would be reported.
std::pair<double, double> common_factor(const Field& field);

}  // namespace gradcheck
