#pragma once

#include "fuzz/search/findings.h"

namespace gradcheck {

/// What a search is given.
struct SearchSettings {
  CheckOptions options;
  Index runs = INT64_MAX;
  Clock::time_point deadline = Clock::time_point::max();
  Skipped skipped;
  /// The calling thread's own target.
  std::function<Target&()> target;
  std::function<void()> on_progress = [] {};
};

/// Turns the failing cases of a search into distinct, small and confirmed findings.
class Triage {
 public:
  /// What has been learnt about the failures of one source.
  struct History {
    std::vector<Cause> costly = {};
    /// By symptom: the features of the failures that were shrunk, and how many there were.
    std::map<std::string, std::pair<Features, int>> shrunk = {};
  };

  /// `most_shrunk` failures with one symptom are shrunk for each source.
  Triage(Findings& findings, const SearchSettings& settings, int most_shrunk);

  /// A quick check, after which the worker is fit for the next. Where nothing says that the op takes the
  /// case, a forward pass that throws makes it unsupported.
  Outcome try_case(const Case& tried, bool may_be_refused, CheckOptions options);
  /// Shrinks the failure, until `limit` at most, and adds it to the findings, unless it shows nothing new.
  void take(History& history, Failing failing, Clock::time_point limit = Clock::time_point::max());
  /// The same without a call of the target.
  void keep_unshrunk(History& history, Failing failing);
  void confirm();

 private:
  /// The deadline, moved on by a share of the overtime that findings in hand are worth.
  [[nodiscard]] Clock::time_point with_overtime(double share) const;
  [[nodiscard]] bool is_worth_shrinking(History& history, const Failing& failing) const;
  [[nodiscard]] std::optional<Failing> minimise(const Failing& failing, Clock::time_point limit) const;

  Findings& findings_;
  const SearchSettings& settings_;
  int most_shrunk_;
  std::vector<std::optional<Case>> canaries_;  ///< By thread.
  Seconds overtime_;
};

}  // namespace gradcheck
