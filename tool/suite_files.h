#pragma once

#include "checkers/case/spec_file.h"

// The `suite` folders of the adapters, which are embedded at build time. `framework` is the name that a
// worker gives.
namespace gradcheck {

/// The request that makes a worker take on the ops of its framework's suites and tables.
std::string suites_request(std::string_view framework);

/// The families of those suites.
SpecList suite_specs(std::string_view framework);

}  // namespace gradcheck
