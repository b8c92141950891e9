#pragma once

#include "ops/catalogue.h"
#include "ops/kernels/arithmetic.h"
#include "ops/kernels/rows.h"
#include "ops/kernels/views.h"

namespace gradcheck {

Family index_ops();
Family segment_ops();
Family sparse_ops();
Family shape_ops();
Family reduce_ops();
Family elementwise_ops();
Family linalg_ops();
Family nn_ops();

/// The value rule of an op that should be stable at large arguments.
inline ValueRules stable_at_extremes(const Call& /*call*/) { return {floats_in("x", {.extremes = true})}; }

/// The number of indices to draw: none if there is nothing that they could point at.
inline Shape unless_empty(const Shape& count, Index room) { return room > 0 ? count : Shape{0}; }

}  // namespace gradcheck
