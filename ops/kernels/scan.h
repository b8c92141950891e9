#pragma once

#include "ops/tensor.h"

namespace gradcheck {

/// y[i] = factors[i] * y[i - 1] + terms[i] along an axis, where a zero factor starts afresh.
/// Running sums and products are both of this form, and so is their gradient, with no division.
Tensor linear_scan(const Tensor& factors, const Tensor& terms, int axis, bool backwards);

}  // namespace gradcheck
