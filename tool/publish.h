#pragma once

#include "tool/settings.h"

namespace gradcheck {

/// Refuses, before any work is done, a baseline that cannot be used or an output that would overwrite an
/// input.
void check_destinations(const Settings& settings);

/// Applies the baseline, writes the report wherever it is wanted, and returns the exit code.
int publish(Report report, const Settings& settings);

/// Writes a command's result to `--output`, or else to standard output.
void emit(const std::string& text, const Settings& settings);

}  // namespace gradcheck
