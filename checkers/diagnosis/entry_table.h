#pragma once

#include "checkers/values/differences/conviction.h"

namespace gradcheck {

/// The claimed and the true gradient of one input, entry by entry: all of a small one, a sample of a large
/// one.
struct EntryTable {
  struct Entry {
    Index index = 0;
    double got = 0;
    double expected = 0;
    double bound = 0;
    /// The outputs that depend on the element, and their slopes.
    std::vector<std::pair<Index, double>> column;

    [[nodiscard]] bool is_wrong() const { return !(std::abs(got - expected) <= bound); }
  };

  /// `exact` is the same function in the widest dtype at hand. If `is_trusted`, so is its gradient.
  /// `culprit` is the entry that was convicted.
  EntryTable(const Subject& subject, const Subject& exact, bool is_trusted, int place, const Tensor& upstream,
             const Entry& culprit, std::uint64_t seed);

  /// Whether a hypothesis gives every claimed entry, and so explains the wrong ones.
  template <class Predict>
  [[nodiscard]] bool fits(const Predict& predict) const {
    return std::ranges::all_of(entries,
                               [&](const Entry& entry) {
                                 const double predicted = predict(entry);
                                 return std::abs(entry.got - predicted) <=
                                        2 * entry.bound + rounding * (std::abs(predicted) + typical);
                               }) &&
           std::ranges::any_of(entries, [&](const Entry& entry) {
             return std::abs(entry.got - predict(entry)) < std::abs(entry.got - entry.expected) / 8 &&
                    entry.is_wrong();
           });
  }

  Shape shape;
  Tensor weights;
  Tensor claimed;
  std::vector<Entry> entries;  ///< Leaves out the elements that have no derivative.
  bool is_complete = false;
  double rounding = 0;
  double typical = 0;
};

/// `x` for a wrong entry and `.` for a right one, a row of the tensor a line. Empty for a large tensor.
std::string draw_map(const EntryTable& table);

}  // namespace gradcheck
