#pragma once

#include "checkers/targets/target.h"

// Many queries of one form travel as one, whose tensors have a leading axis.
namespace gradcheck {

/// Nothing unless all are forward passes that edit some elements of one input, or backward passes on one
/// graph.
std::optional<Request> stacked(const Case& loaded, const Request& request, std::span<const Query> queries);

/// Empty if the answer is an error, or is not for `count` queries.
std::vector<Answer> unstacked(const Answer& answer, Index count);

}  // namespace gradcheck
