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
  /// Told how many cases have run.
  std::function<void(Index)> on_progress = [](Index) {};
  /// There are many ops, and each gets little time.
  bool is_audit = false;
};

/// Turns the failing cases of a search into distinct, small and confirmed findings. Each failure ends as a
/// finding, or as one more case of a finding.
class Triage {
 public:
  /// What has been learnt about the failures of one source.
  struct Record {
    std::vector<Features> costly = {};
    /// By symptom: the features of the failures that were shrunk, and how many there were.
    std::map<std::string, std::pair<Features, int>> shrunk = {};
  };

  Triage(Findings& findings, const SearchSettings& settings);

  /// A quick check, after which the worker is fit for the next.
  Outcome try_case(const Case& tried, CheckOptions options);
  /// One failure for each fault that the case shows, each as a spec that needs no flag.
  [[nodiscard]] std::list<Failing> parted(Failing failing) const;
  /// Shrinks the failure, until `limit` at most, unless it shows nothing new.
  void take(Record& record, const Failing& failing, Clock::time_point limit);
  /// The same without a call of the target.
  void keep_unshrunk(Failing failing);
  void confirm_the_rest();
  /// The deadline, moved on by a share of the overtime that cases and findings in hand are worth.
  [[nodiscard]] Clock::time_point with_overtime(double share) const;

 private:
  [[nodiscard]] CheckOptions options_for_a_spec(bool thorough, Clock::time_point deadline) const;
  [[nodiscard]] bool is_worth_shrinking(Record& record, const Failing& failing) const;
  [[nodiscard]] Failing minimise(const Failing& failing, const CheckOptions& options) const;
  [[nodiscard]] Findings::Entry confirmed(Failing failing, bool is_smallest) const;

  Findings& findings_;
  const SearchSettings& settings_;
  std::vector<std::optional<Case>> canaries_;  ///< By thread.
  Seconds overtime_;
};

}  // namespace gradcheck
