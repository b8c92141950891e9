#pragma once

#include "checkers/values/differences/direction.h"

namespace gradcheck {

/// Which outputs can depend on which elements of one input, as measured on the forward function, and
/// colourings under which one call reveals many Jacobian entries.
class Pattern {
 public:
  /// Outputs that depend on the same elements.
  struct Group {
    std::vector<std::uint32_t> outputs;
    std::vector<std::uint32_t> columns;
  };

  Pattern(const Subject& subject, int place, std::uint64_t seed);

  std::vector<Group> groups;
  std::vector<std::uint32_t> group_of;                ///< By output.
  std::vector<std::vector<std::uint32_t>> groups_of;  ///< By column.
  /// No two columns of one colour share an output, and no two outputs of one colour share a column.
  std::vector<std::vector<Index>> column_colours;
  std::vector<std::vector<std::uint32_t>> row_colours;

 private:
  void colour_columns();
  void colour_rows();
};

}  // namespace gradcheck
