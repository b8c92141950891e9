#pragma once

#include "checkers/function/subject.h"

namespace gradcheck {

/// The trial, and for a half type those for other kinds of dy, under which small faults add up.
std::vector<Trial> telling_trials(const Subject& tested, const Trial& base);

/// What the dy of that list's trial is like. Empty for the first.
std::string_view kind_of_dy(std::size_t trial);

}  // namespace gradcheck
