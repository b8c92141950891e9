#pragma once

#include "ops/kernels/views.h"

// The softmax family. Each subtracts the maximum first, so values and gradients stay finite.
namespace gradcheck {

Tensor softmax(const Tensor& x, int axis);
Tensor log_softmax(const Tensor& x, int axis);
/// The reduced axes stay, with size 1.
Tensor logsumexp(const Tensor& x, Axes axes);

}  // namespace gradcheck
