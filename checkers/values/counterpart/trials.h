#pragma once

#include "checkers/function/subject.h"

namespace gradcheck {

struct TellingTrial : Trial {
  std::string_view kind = {};  ///< What dy is like. Empty for the check's own.
};

/// The trial, and for a half type those for other kinds of dy, under which small faults add up.
std::vector<TellingTrial> telling_trials(const Subject& tested, const Trial& base);

}  // namespace gradcheck
