#pragma once

#include <atomic>

#include "fuzz/search/findings.h"
#include "fuzz/search/source.h"

namespace gradcheck {

/// Generates, checks, shrinks and groups, in rounds of one case from each source. With a number of
/// runs and no deadline, what it finds does not depend on the number of threads.
class Campaign {
 public:
  struct Settings {
    CheckOptions options;
    Index runs = INT64_MAX;
    Clock::time_point deadline = Clock::time_point::max();
    Skipped skipped;
    /// The calling thread's own target.
    std::function<Target&()> target;
    std::function<void()> on_progress = [] {};
  };

  Campaign(std::vector<Source> sources, Findings& findings, Settings settings);

  /// Returns when the runs or the time are used up, or after Ctrl-C.
  void run();
  /// What could not be told about the seeds.
  [[nodiscard]] std::vector<std::string> doubts() const;

  /// How many cases ended in each verdict.
  std::array<std::atomic<Index>, 4> verdicts{};

 private:
  /// What has been learnt about one source.
  struct Lane {
    Source source;
    std::vector<Cause> costly = {};
    /// By symptom: the features of the failures that were shrunk, and how many there were.
    std::map<std::string, std::pair<Features, int>> shrunk = {};
  };

  /// The deadline, moved on by a share of the overtime that findings in hand are worth.
  [[nodiscard]] Clock::time_point with_overtime(double share) const;
  void round(Index count);
  [[nodiscard]] bool is_worth_shrinking(Lane& lane, const Failing& failing) const;
  void triage(Lane& lane, Failing failing);
  [[nodiscard]] std::optional<Failing> minimise(const Failing& failing) const;
  void confirm();

  std::vector<Lane> lanes_;
  Findings& findings_;
  Settings settings_;
  std::vector<std::optional<Case>> canaries_;  ///< By thread.
  Seconds overtime_;
  Index started_ = 0;
};

}  // namespace gradcheck
