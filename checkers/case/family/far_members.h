#pragma once

#include "checkers/case/family/case_family.h"

// The members of a family that are too large for memory, or for the dtype of their indices.
namespace gradcheck {

/// The elements of the inputs, with every size at its highest.
double largest_member(const SizeFamily& family);

/// The most elements that a search gives a member. Where the family goes on past the limit on elements
/// anyway, members that take gigabytes would show nothing more.
Index most_searched_elements(const SizeFamily& family);

/// A small member that stands for the last rows of one with over 2^31 elements in a table. Nothing if the
/// family has no such table.
std::optional<Case> far_member(const CaseFamily& family, Draw& draw);

/// One with an axis that is longer than its indices can count, and few of those. Nothing if the family has
/// none.
std::optional<Case> member_beyond_its_indices(const CaseFamily& family, Draw& draw);

/// Which members are not tried if none has more than `most` elements; empty if all can be.
std::string part_left_out(const CaseFamily& family, Index most, bool tries_far_members);

}  // namespace gradcheck
