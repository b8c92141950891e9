#pragma once

#include "checkers/options.h"
#include "checkers/outcome.h"

namespace gradcheck {

/// Why a failure may be a library's choice, where `check` holds a single op to more; empty if it cannot be.
std::string convention_behind(const Case& failed, const Outcome& outcome, Target& target,
                              const CheckOptions& options);

}  // namespace gradcheck
