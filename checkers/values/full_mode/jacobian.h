#pragma once

#include <functional>

#include "checkers/values/differences/conviction.h"

// `--mode full`: every Jacobian entry on its own, with no dense Jacobian in memory.
namespace gradcheck {

/// Compares each entry, zeros included, with finite differences.
Assessment verify_jacobian(const Subject& subject, const Trial& base, const std::vector<Term>& skipped,
                           std::uint64_t seed);

/// Calls `compare` with weights that, between them, isolate every entry of the Jacobian of `exact`.
/// For dtypes in which differences are too coarse.
Assessment for_each_row_colour(const Subject& exact, const Tensor& weights, std::uint64_t seed,
                               const std::function<Assessment(const Tensor&)>& compare);

}  // namespace gradcheck
