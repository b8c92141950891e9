#pragma once

#include <functional>

#include "checkers/case/case.h"

// The simpler cases that shrinking tries. They are edits of the case itself, so they work on specs
// that no generator made. Many are invalid; the caller asks the reference before it asks the target.
namespace gradcheck {

/// Returns true to accept the candidate, which ends the round.
using Offer = std::function<bool(Case)>;

/// Each returns true if an offer was accepted.
bool offer_fewer_parts(const Case& current, const Offer& offer);
bool offer_filled_axes(const Case& current, const Offer& offer);
bool offer_smaller_sizes(const Case& current, const Offer& offer);
bool offer_lower_ranks(const Case& current, const Offer& offer);
bool offer_plainer_attributes(const Case& current, const Offer& offer);
bool offer_rounder_values(const Case& current, const Offer& offer);

/// Positions start, start + 1, ... of an axis, going round; an empty axis is filled with plain values.
Tensor resized(const Tensor& tensor, int axis, Index size, Index start = 0);

}  // namespace gradcheck
