#pragma once

#include <atomic>

#include "fuzz/audit/op_cases.h"
#include "fuzz/search/triage.h"

namespace gradcheck {

/// An op is verified once it has passed on this many shapes.
constexpr std::size_t shapes_to_verify = 3;

/// Searches many ops in a limited time. First each gets its plain cases, then the failures among those are
/// shrunk, and then the op that has had the least time is searched further. With a number of runs and no
/// deadline, each op has an equal share of them, and what is found does not depend on the number of threads.
class Audit {
 public:
  struct Lane {
    OpCases cases;
    Index quota = INT64_MAX;
    Index runs = 0;
    int failures = 0;
    bool has_had_plain_cases = false;
    /// Why a plain case did not count.
    std::string setback = {};
    Ways ways_run = {};

    Triage::History history = {};
    std::vector<Failing> unshrunk = {};
    Ways faulty_ways = {};
    Seconds spent = {};
    int compiled = 0;
    int barren_turns = 0;  ///< In a row, that gave no case.
    bool is_taken = false;

    [[nodiscard]] bool is_verified() const { return cases.shapes_passed() >= shapes_to_verify; }
  };

  /// The ops get their plain cases in this order.
  Audit(std::vector<OpCases> ops, Findings& findings, SearchSettings settings);

  /// Returns when the runs or the time are used up, or after Ctrl-C, with every failure among the findings.
  void search();
  void confirm() { triage_.confirm(); }
  [[nodiscard]] const std::vector<Lane>& lanes() const { return lanes_; }

  /// How many cases ended in each verdict.
  std::array<std::atomic<Index>, 4> verdicts{};
  /// How many ops have had their plain cases.
  std::atomic<Index> reached = 0;

 private:
  enum class Task { plain_cases, shrinking, compiling, searching };

  void work();
  /// Under the lock. Null if there is nothing to do for this thread.
  std::pair<Lane*, Task> next_task();
  [[nodiscard]] bool wants(const Lane& lane, Task task) const;
  void perform(Lane& lane, Task task);
  /// After a case that is beyond the checker's limits, which must not end the audit of the other ops.
  void give_up(Lane& lane, Task task, const std::string& reason);
  void run_plain_cases(Lane& lane);
  void run(Lane& lane, std::optional<Attempt> made, const Ways& left_out);
  [[nodiscard]] bool is_timed() const { return settings_.deadline != Clock::time_point::max(); }
  /// The end of one step that starts now, so that no op takes the time of many others.
  [[nodiscard]] Clock::time_point limit(double cases, bool compiles) const;

  std::vector<Lane> lanes_;
  SearchSettings settings_;
  Triage triage_;
  Clock::time_point began_ = Clock::now();
  std::mutex mutex_;
  Seconds compiling_ = {};
  Seconds searching_ = {};
  int threads_compiling_ = 0;
};

}  // namespace gradcheck
