#pragma once

#include "fuzz/search/findings.h"
#include "tool/targets.h"

// What `fuzz` and `audit` share.
namespace gradcheck {

/// Throws InputError.
Skipped skipped_classes(const Settings& settings);

/// The specs that earlier runs have left in `--findings`.
std::vector<Spec> stored_specs(const Settings& settings, Report& report);

/// Adds those that still fail to the findings, so that this run adds only new ones. Returns the outcomes of
/// the rest.
std::vector<Outcome> replay(const std::vector<Spec>& stored, const Settings& settings, Targets& targets,
                            Findings& findings, Report& report);

/// Puts the findings in order, worst first, and moves each one's outcome to a row.
void list_findings(Findings& findings, const Settings& settings, Report& report);

}  // namespace gradcheck
