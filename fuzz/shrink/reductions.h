#pragma once

#include <functional>
#include <set>

#include "checkers/case/case.h"
#include "checkers/case/family/size_expression.h"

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
bool offer_plainer_patterns(const Case& current, const Offer& offer);
/// For a case with a membership, in place of the three that edit shapes.
bool offer_smaller_members(const Case& current, const Offer& offer);

/// Whether the candidate is a member of the current case's family, if that has one, with the same fixed data.
bool stays_in_family(const Case& candidate, const Case& current);

/// The member nearest to these sizes, with as many of the same values as fit. Nothing if there is none.
std::optional<Case> with_sizes(const Case& member, const Sizes& wishes, Index start = 0);

/// The sizes to try in place of one, and where the slices that are kept may start.
std::set<Index> sizes_below(Index size);
std::set<Index> window_starts(Index size, Index smaller);

/// After a change of one size, keeps valid indices valid, and bad ones bad by the same amount. `before` are
/// the rules of the case as it was. Inputs with an index rule of their own are left alone.
void refit_indices(Case& edited, const ValueRules& before, Index old_size, Index new_size);

/// Positions start, start + 1, ... of an axis, going round; an empty axis is filled with plain values.
Tensor resized(const Tensor& tensor, int axis, Index size, Index start = 0);

/// The axes of an input that an edit can change: for a sparse one, those of the dense array that it stands
/// for.
Shape axes_of(const Case& any, int input);
/// Both keep a valid pattern valid, and throw OpError where its format does not allow the edit.
void resize_input(Case& edited, int input, int axis, Index size, Index start = 0);
void drop_axis(Case& edited, int input, int axis);

/// Tuples of indices along the last axis, without this one of their coordinates.
Tensor without_coordinate(const Tensor& indices, int column);

}  // namespace gradcheck
