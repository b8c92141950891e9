#pragma once

#include "checkers/function/wrong_values.h"
#include "checkers/values/differences/ladder.h"
#include "checkers/values/kinks/neighbourhood.h"

namespace gradcheck {

struct Ruling {
  std::optional<Finding> finding = {};
  std::string doubt = {};
  double bound = 0;  ///< If cleared: how well the entry is known, in the units of the gradient.
  bool at_kink = false;
};

/// The slope of each output along a line, from two independent ladders. `side` is 0 for central ones.
Slopes measure_column(Differencer& differencer, const std::vector<Term>& line, std::uint64_t seed,
                      int side = 0);

/// Rules on one gradient entry, or on the sum over tied elements. Only this convicts by differences.
/// `suspicious` are other weights under which a probe mismatched; `standing` is the claim's among
/// the gradients nearby.
Ruling judge(Differencer& differencer, const Trial& base, const std::vector<Term>& line,
             const Tensor& suspicious, Standing standing, std::uint64_t seed);

}  // namespace gradcheck
