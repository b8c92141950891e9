#pragma once

#include "checkers/function/subject.h"

namespace gradcheck {

/// Second order: (inputs, dy) -> gradients, at the given upstream weights. The gradient takes the
/// place of the forward pass, so nothing is differenced twice.
Subject lifted(const Subject& first, const Tensor& weights);

}  // namespace gradcheck
