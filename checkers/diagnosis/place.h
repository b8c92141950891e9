// A place as JSON, which is the same from a worker and in a report.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "checkers/io/json.h"
#include "checkers/outcome.h"

namespace gradcheck {

nlohmann::ordered_json json_of(const Place& place);
/// Throws InputError.
Place read_place(const Json& json);

}  // namespace gradcheck
