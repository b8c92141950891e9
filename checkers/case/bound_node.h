#pragma once

#include "checkers/case/case.h"
#include "checkers/io/json.h"

namespace gradcheck {

/// The node as a call of a catalogue op: in its spellings and order, and with its defaults. Throws InputError
/// at the place in `json`, whose keys start with `prefix`.
Node bound_to(Node node, const Op& op, const Json& json, const std::string& prefix);

}  // namespace gradcheck
