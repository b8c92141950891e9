#pragma once

#include "tool/settings.h"

namespace gradcheck {

/// Whatever ends `work` early is noted in the report, which then holds what had finished.
void run_for(Report& report, const Settings& settings, const std::function<void()>& work);

/// Applies the baseline, writes the report wherever it is wanted, and returns the exit code.
int publish(Report report, const Settings& settings);

/// Writes a command's result to `--output`, or else to standard output.
void emit(const std::string& text, const Settings& settings);

}  // namespace gradcheck
