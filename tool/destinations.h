#pragma once

#include "checkers/case/spec_file.h"
#include "tool/settings.h"

// What a run may write to. All of it throws InputError, before any case is checked.
namespace gradcheck {

/// The open descriptor that `--output` names, as /dev/stdout does. Replacing such a file would lose
/// whatever else has been written to it.
std::optional<int> descriptor_behind(const std::string& output);

/// Refuses a baseline that cannot be used, a place that cannot be written, and an output that is one of
/// the files which the command line names.
void check_destinations(const Settings& settings);

/// Refuses an output that is one of these files.
void protect(const std::vector<std::string>& files, const Settings& settings);

/// Reads the specs at `paths`, and refuses an output that is one of their files or of their tensors' files.
SpecList load_protected_specs(const std::vector<std::string>& paths, const Settings& settings);

}  // namespace gradcheck
