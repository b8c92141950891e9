#pragma once

#include "tool/report/baseline.h"

// Which entry of a baseline belongs to which case of a run.
namespace gradcheck {

struct EntryName {
  std::string own;   ///< What an update files the case under.
  std::string held;  ///< What it is compared with: the same, or an older entry that stands for it.
  std::string file;  ///< As the baseline writes it; empty for a case from no spec file.
};

/// One for each row.
std::vector<EntryName> entry_names(const Baseline& baseline, const Report& report);

/// The verified entries of the spec files that a whole run was given, which are not among its cases.
std::vector<std::string> entries_gone(const Baseline& baseline, const Report& report,
                                      const std::vector<EntryName>& names);

}  // namespace gradcheck
