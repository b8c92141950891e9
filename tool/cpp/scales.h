#pragma once

#include "checkers/interrupt.h"
#include "tool/cpp/callee.h"

namespace gradcheck::inline cpp::detail {

/// The units in which a Jacobian is judged. All are powers of two, so that changing to them rounds nothing.
struct Scales {
  /// Entries of one column that are too faint for a look at the whole, and a unit that shows them.
  struct Faint {
    Index column;
    double unit;
    std::vector<Index> rows;
  };

  /// By column: a distance over which the function is smooth.
  std::vector<double> of_columns;
  /// By row: the size of the output, or of the change that an input's unit makes in it.
  std::vector<double> of_rows;
  std::vector<Faint> faint;
  double eps = 0;

  /// What rounding may leave in an entry that should be zero.
  [[nodiscard]] double rounding(Index row, Index column) const;
  /// A point a small random share of each unit away.
  [[nodiscard]] std::vector<double> nearby(const Callee& callee, std::uint64_t seed) const;
};

/// Columns get their units from the function alone, so a wrong Jacobian cannot hide in them. With
/// `by_column` each is tried by itself; otherwise those of like size move together. Throws CutShort.
Scales find_scales(Callee& callee, const Linearisation& claimed, bool by_column, Clock::time_point deadline);

/// Values that come with the derivative must be those that come without it.
std::optional<Finding> find_changed_value(const Callee& callee, const Linearisation& claimed,
                                          const Scales& scales);

/// Says so if a column is given a size at which no step could show it.
Assessment find_hidden_columns(Callee& callee, const Linearisation& claimed, const Scales& scales);

}  // namespace gradcheck::inline cpp::detail
