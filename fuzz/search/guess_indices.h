#pragma once

#include <functional>

#include "checkers/case/case.h"

namespace gradcheck {

/// What the forward pass does with a case. It breaks if it crashes, hangs, or leaves an output unwritten.
enum class Response { runs, refuses, breaks };
using ForwardProbe = std::function<Response(const Case&)>;

/// The rule that an integer input seems to follow, from its values and from what the forward pass takes.
std::optional<IndexRule> guess_index_rule(const Case& seed, int input, const ForwardProbe& probe);

/// Whether the forward pass runs with the input's values in the opposite order.
bool takes_reversed(const Case& seed, int input, const ForwardProbe& probe);

/// Whether the forward pass fails to run if the input's last value is just past what its rule allows.
bool is_enforced(const Case& seed, int input, const ForwardProbe& probe);

}  // namespace gradcheck
