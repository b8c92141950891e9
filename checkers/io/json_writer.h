#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "ops/attribute.h"

namespace gradcheck {

using JsonOut = nlohmann::ordered_json;

/// NaN and the infinities become "nan", "inf" and "-inf".
JsonOut json_number(double value);
JsonOut json_attribute(const Attribute& attribute);

/// Invalid UTF-8 is replaced, never thrown at. Arrays of plain values stay on one line.
std::string dump_compact(const JsonOut& json);
std::string dump_readable(const JsonOut& json);

}  // namespace gradcheck
