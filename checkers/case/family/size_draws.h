#pragma once

#include "checkers/case/family/size_family.h"

// The sizes to try for a family. Each function gives nothing if its choice is no member.
namespace gradcheck {

/// Small sizes that all differ, where the family allows that.
std::optional<Sizes> distinct_sizes(const SizeFamily& family);

/// One size at its highest, and the others small.
std::optional<Sizes> sizes_with_highest(const SizeFamily& family, std::size_t dim, Draw& draw, Index most);

/// The first choice of `draw_sizes` is a byte. From this value on, it asks for one long size.
constexpr int lowest_large_effort = 220;

/// Favours what breaks kernels, and small cases, but can give any member whose inputs have up to `most`
/// elements. Stored fuzz inputs depend on the order of its draws.
std::optional<Sizes> draw_sizes(const SizeFamily& family, Draw& draw, Index most);

}  // namespace gradcheck
