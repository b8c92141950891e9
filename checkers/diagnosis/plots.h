#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/tensor.h"

namespace gradcheck {

/// Claimed beside true values, for the pictures of a report. No verdict rests on them.
struct Plots {
  struct Cell {
    Index at = 0;  ///< Row by row.
    double got = 0;
    double expected = 0;  ///< NaN if it is not known.
    double bound = 0;
  };

  /// A matrix, cut into tiles. A tile of several entries holds its worst entry or, if `is_projected`, a
  /// slope along random signs in the units of one entry. A cell that is left out is rightly zero.
  struct Grid {
    Index rows = 1;
    Index columns = 1;
    Index tile_rows = 1;
    Index tile_columns = 1;
    bool is_projected = false;
    std::vector<Cell> cells = {};
  };

  struct Input {
    std::string name;
    std::string last_name = {};  ///< Where a run of inputs was measured as one.
    std::vector<Index> shape = {};
    /// The error of the gradient as a share of its norm, and the share that could be rounding or a kink.
    double error = 0;
    double bound = 0;
  };

  /// In the op's order. After a case's first finding, only the finding's own.
  std::vector<Input> inputs;
  Grid map;  ///< Of the finding's gradient, with its last axis across.
  /// Of a small op: all outputs, by the elements of the finding's input.
  std::optional<Grid> jacobian;
};

}  // namespace gradcheck
