#pragma once

#include "fuzz/search/search.h"
#include "tool/targets.h"

// What `fuzz` and `audit` share.
namespace gradcheck {

/// Throws InputError.
Skipped skipped_classes(const Settings& settings);

struct SearchPlan {
  std::vector<CaseSource*> sources;
  /// Those that the run is about. A baseline's findings of other ops are not replayed.
  std::set<std::string> ops;
  /// Asked once the earlier findings have been replayed.
  std::function<Clock::time_point()> deadline;
};

/// Replays earlier findings, searches, and puts all that ran into the report, however the search ends.
void search(const SearchPlan& plan, const Settings& settings, Targets& targets, Report& report);

}  // namespace gradcheck
