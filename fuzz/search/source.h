#pragma once

#include <map>

#include "checkers/case/family/case_family.h"
#include "checkers/case/triggers.h"
#include "fuzz/search/case_source.h"
#include "fuzz/search/refusals.h"

namespace gradcheck {

struct SourceSettings {
  std::uint64_t seed = 0;
  std::optional<DType> dtype;
  Skipped skipped;
};

/// The cases of one op, one family or one seed spec. It favours combinations of
/// features that it has not produced yet.
class Source : public CaseSource {
 public:
  Source(const Op& op, const SourceSettings& settings, const TargetInfo& info);
  Source(std::shared_ptr<const CaseFamily> family, const SourceSettings& settings, const TargetInfo& info);
  Source(Case seed, const SourceSettings& settings, const TargetInfo& info);

  std::optional<Attempt> next(Task task, Target& target, Clock::time_point deadline,
                              const std::vector<Features>& avoided) override;
  void learn(const Case& made, const Outcome& outcome) override;

  [[nodiscard]] std::set<std::string> ops() const;

  /// What the survey could not tell.
  std::vector<std::string> doubts;

 private:
  /// For a plain seed of an unknown op: asks the target's forward pass which family the seed suggests.
  void survey(Target& target, Clock::time_point deadline);
  [[nodiscard]] bool may_be_refused(const Case& made) const;
  std::optional<Case> candidate(bool is_first_try);
  std::optional<Case> generated();
  std::optional<Case> mutated();
  [[nodiscard]] Reach reach() const;
  [[nodiscard]] bool wants_special_values() const;
  [[nodiscard]] std::optional<Trigger> trigger_for(const Case& made) const;

  const Op* op_ = nullptr;
  std::shared_ptr<const CaseFamily> family_;
  std::optional<Case> seed_;
  const SourceSettings& settings_;
  const TargetInfo& info_;
  Draw draw_;
  Refusals refusals_;
  /// How often each pair of features was produced; a feature alone is paired with itself.
  std::map<std::pair<Feature, Feature>, int> seen_;
  /// Which of a case's tensors were empty.
  std::set<Features> emptiness_seen_;
  bool has_filled_case_ = false;
  Index produced_ = 0;
  std::uint64_t special_draws_ = 0;
};

}  // namespace gradcheck
