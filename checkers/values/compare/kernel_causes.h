#pragma once

#include "checkers/values/compare/excess.h"

// The mistakes of fused kernels. Each names one in a finding that has no cause yet, if it gives these
// numbers.
namespace gradcheck {

void blame_tail(Finding& finding, const Field& field, const Excess& excess);
void blame_factor(Finding& finding, const Field& field);
/// The gradient is the true one for a dy without its last, partial tile.
void blame_missing_tail(Finding& finding, const Field& field, const Subject& exact, int place,
                        const Tensor& weights);
/// The error goes away when dy is sent in parts, whose gradients are added in float64.
void blame_narrow_sum(Finding& finding, const Field& field, const Subject& tested, int place,
                      const Tensor& weights);
/// The op is right in float32, and in its own dtype at smaller or larger inputs. `is_right` runs such a
/// variant.
void blame_narrow_range(Finding& finding, const Case& checked,
                        const std::function<bool(const Case&)>& is_right);

}  // namespace gradcheck
