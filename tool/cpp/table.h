#pragma once

#include "checkers/options.h"
#include "tool/cpp/view.h"

namespace gradcheck::inline cpp::detail {

/// A Jacobian as given and as measured, entry by entry. It explains or excuses a mismatch that the engine
/// has found.
class Table {
 public:
  struct Cell {
    double got = 0;
    double expected = 0;
    double bound = infinity;
    bool is_excused = false;

    [[nodiscard]] double gap() const { return std::abs(got - expected); }
    [[nodiscard]] bool is_wrong() const { return !is_excused && std::isfinite(bound) && !(gap() <= bound); }
  };

  Table(Callee& callee, const Linearisation& claimed, const Scales& scales);

  /// Measures the entries that the view shows, and keeps the sharper values. Throws CutShort.
  void measure(View& view, const CheckOptions& options);
  /// Excuses the errors that are within the tolerance, or negligible. Gives notes that say so, and a doubt if
  /// some entry is measured too coarsely for the table to vouch for it.
  Assessment excuse(double tolerance);

  [[nodiscard]] const Cell& at(Index row, Index column) const {
    return cells_[row * callee.columns() + column];
  }

  Callee& callee;

 private:
  Cell& cell(Index row, Index column) { return cells_[row * callee.columns() + column]; }
  void turn_along_domain(const Case& shown, int place, const View& view);

  const Scales& scales_;
  std::vector<Cell> cells_;
};

/// One finding for each block with a wrong entry, with the slip that explains it, if one does.
std::vector<Finding> explain(const Table& table);

}  // namespace gradcheck::inline cpp::detail
