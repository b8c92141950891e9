#pragma once

#include "checkers/diagnosis/plots.h"
#include "checkers/io/json.h"
#include "checkers/io/json_writer.h"

namespace gradcheck {

JsonOut plots_json(const Plots& plots);
/// Throws InputError.
std::shared_ptr<const Plots> read_plots(const Json& json);

}  // namespace gradcheck
