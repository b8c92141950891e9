#pragma once

#include "checkers/interrupt.h"
#include "tool/cpp/callee.h"

namespace gradcheck::inline cpp::detail {

/// The units in which a Jacobian is judged. All are powers of two, so that changing to them rounds nothing.
struct Scales {
  /// Entries of one column that are judged by themselves, in a unit that suits them.
  struct Look {
    Index column;
    double unit;
    std::vector<Index> rows = {};
    std::vector<double> row_units = {};
    /// If so, a doubt about them is a doubt about the Jacobian.
    bool is_essential = false;
  };

  /// By column: a distance over which the function is smooth.
  std::vector<double> of_columns;
  /// By row: the size of the output, or of the change that an input's unit makes in it.
  std::vector<double> of_rows;
  /// Columns that one unit does not suit. They have no part in the whole.
  std::set<Index> columns_apart;
  std::vector<Look> looks_apart;
  /// Entries that have been judged beside larger ones, which may have hidden an error.
  std::vector<Look> second_looks;
  double eps = 0;

  /// What rounding may leave in an entry that should be zero.
  [[nodiscard]] double rounding(Index row, Index column) const;
  /// A point a small random share of each unit away.
  [[nodiscard]] std::vector<double> nearby(const Callee& callee, std::uint64_t seed) const;
};

/// The engine's own units for columns, and the outputs' sizes for rows.
Scales longest_scales(const Callee& callee);

/// Columns get their units from the function alone, so a wrong Jacobian cannot hide in them. With
/// `by_column` each is tried by itself; otherwise those of like size move together. Throws CutShort.
Scales find_scales(Callee& callee, const Linearisation& claimed, bool by_column, Clock::time_point deadline);

/// Values that come with the derivative must be those that come without it.
std::optional<Finding> find_changed_value(const Callee& callee, const Linearisation& claimed,
                                          const Scales& scales);

/// Says so if a column is given a size at which no step could show it.
Assessment find_hidden_columns(Callee& callee, const Linearisation& claimed, const Scales& scales);

}  // namespace gradcheck::inline cpp::detail
