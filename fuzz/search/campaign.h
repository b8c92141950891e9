#pragma once

#include <atomic>

#include "fuzz/search/source.h"
#include "fuzz/search/triage.h"

namespace gradcheck {

/// Generates, checks, shrinks and groups, in rounds of one case from each source. With a number of
/// runs and no deadline, what it finds does not depend on the number of threads.
class Campaign {
 public:
  Campaign(std::vector<Source> sources, Findings& findings, SearchSettings settings);

  /// Returns when the runs or the time are used up, or after Ctrl-C.
  void run();
  /// What could not be told about the seeds.
  [[nodiscard]] std::vector<std::string> doubts() const;

  /// How many cases ended in each verdict.
  std::array<std::atomic<Index>, 4> verdicts{};

 private:
  static constexpr int most_shrunk = 24;

  struct Lane {
    Source source;
    Triage::History history = {};
  };

  void round(Index count);

  std::vector<Lane> lanes_;
  SearchSettings settings_;
  Triage triage_;
  Index started_ = 0;
};

}  // namespace gradcheck
