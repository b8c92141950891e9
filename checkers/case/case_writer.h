#pragma once

#include <string>

#include "checkers/case/case.h"

namespace gradcheck {

/// A spec that reads back as exactly this case, whatever the seed.
std::string write_spec(const Case& written);

}  // namespace gradcheck
