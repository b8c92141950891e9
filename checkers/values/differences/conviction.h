#pragma once

#include "checkers/function/wrong_values.h"
#include "checkers/values/differences/column.h"
#include "checkers/values/kinks/neighbourhood.h"

namespace gradcheck {

struct Ruling {
  std::optional<Finding> finding = {};
  std::string doubt = {};
  double bound = 0;  ///< If cleared: how well the entry is known, in the units of the gradient.
  bool at_kink = false;
  bool on_a_stair = false;
  double hidden_noise = 0;  ///< Of the outputs, if it is more than their size explains.
};

/// Rules on one gradient entry, or on the sum over tied elements. Only this convicts by differences.
/// `suspicious` are other weights under which a probe mismatched; `standing` is the claim's among
/// the gradients nearby.
Ruling judge(Differencer& differencer, const Trial& base, const std::vector<Term>& line,
             const Tensor& suspicious, Standing standing, std::uint64_t seed);

}  // namespace gradcheck
