#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ops/catalogue.h"

// The names that frameworks use for the catalogue's ops, inputs and attributes.
namespace gradcheck {

/// Lower case without underscores, so that `batchDims` and `batch_dims` compare equal.
std::string squashed(std::string_view name);

/// Null if the name is no spelling of a catalogue op.
const Op* find_op_by_any_spelling(std::string_view name);

/// These return the name unchanged if it is no spelling of anything in the signature.
std::string canonical_input(const Signature& signature, const std::string& name);
std::string canonical_attribute(const Signature& signature, const std::string& name);
/// `"SAME"` becomes `"same"`, and one axis a list of one.
Attribute canonical_value(std::string_view attribute, Attribute value);

/// `; did you mean 'x'?`, or nothing if no candidate is close, unless the nearest is wanted
/// `at_any_distance`.
std::string did_you_mean(std::string_view name, std::span<const std::string_view> candidates,
                         bool at_any_distance = false);

}  // namespace gradcheck
