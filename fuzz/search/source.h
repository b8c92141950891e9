#pragma once

#include <map>

#include "fuzz/cause.h"

namespace gradcheck {

struct SourceSettings {
  std::uint64_t seed = 0;
  std::optional<DType> dtype;
  Skipped skipped;
};

/// An endless, repeatable stream of cases for one op or one seed spec. It favours combinations of
/// features that it has not produced yet.
class Source {
 public:
  Source(const Op& op, const SourceSettings& settings, const TargetInfo& info);
  Source(Case seed, const SourceSettings& settings, const TargetInfo& info);

  /// Nothing if every candidate was of a skipped class. `avoided` are faults that cost a worker each time.
  std::optional<Case> next(const std::vector<Cause>& avoided);
  [[nodiscard]] bool is_mutating_unknown_op() const { return seed_ && !seed_->has_reference(); }

 private:
  std::optional<Case> candidate();

  const Op* op_ = nullptr;
  std::optional<Case> seed_;
  const SourceSettings& settings_;
  const TargetInfo& info_;
  Draw draw_;
  /// How often each pair of features was produced; a feature alone is paired with itself.
  std::map<std::pair<Feature, Feature>, int> seen_;
  /// Which of a case's tensors were empty.
  std::set<Features> emptiness_seen_;
  bool has_filled_case_ = false;
  Index produced_ = 0;
};

}  // namespace gradcheck
