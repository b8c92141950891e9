#pragma once

#include "checkers/ledger.h"
#include "fuzz/search/case_source.h"
#include "fuzz/search/triage.h"

namespace gradcheck {

/// The loop of `fuzz` and `audit`. First each source gives its plain cases, then failures are shrunk, and
/// then the source that has had the least time is searched further. With a number of runs and no deadline,
/// each has an equal share of them, and what is found does not depend on the number of threads.
class Search {
 public:
  /// The sources get their plain cases in this order.
  Search(const std::vector<CaseSource*>& sources, Findings& findings, SearchSettings settings);

  /// Returns when the runs or the time are used up. Whatever it throws, each case that ended is in the
  /// ledger, and each failure among the findings.
  void run();

  Ledger ledger;

 private:
  struct Lane {
    CaseSource* source;
    Index runs_left;
    Triage::Record record = {};
    std::list<Failing> unshrunk = {};
    Seconds spent = {};
    int compiled = 0;
    int barren_turns = 0;  ///< In a row, that gave no case.
    bool is_taken = false;
  };

  void work();
  /// Under the lock. Null if there is nothing to do for this thread.
  std::pair<Lane*, Task> next_task();
  [[nodiscard]] bool wants(const Lane& lane, Task task) const;
  void try_cases(Lane& lane, Task task);
  Outcome try_case(const CaseSource& source, const Attempt& attempt);
  [[nodiscard]] bool is_timed() const { return settings_.deadline != Clock::time_point::max(); }
  /// The end of one step that starts now, so that no op of an audit takes the time of many others.
  [[nodiscard]] Clock::time_point limit(double cases, bool compiles) const;

  std::vector<Lane> lanes_;
  SearchSettings settings_;
  Triage triage_;
  Clock::time_point began_ = Clock::now();
  std::mutex mutex_;
  bool is_ending_ = false;
  Seconds compiling_ = {};
  Seconds searching_ = {};
  int threads_compiling_ = 0;
};

}  // namespace gradcheck
