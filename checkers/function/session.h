#pragma once

#include <atomic>

#include "checkers/function/mishap.h"
#include "checkers/interrupt.h"

namespace gradcheck {

/// A target's work on one case: it keeps the right variant loaded, counts calls and watches the clock.
class Session {
 public:
  Session(Target& target, Clock::time_point deadline) : target_(target), deadline_(deadline) {}

  [[nodiscard]] const TargetInfo& info() const { return target_.info(); }
  [[nodiscard]] Clock::time_point deadline() const { return deadline_; }
  Loaded load(const Case& loaded);
  /// Throws CutShort, and CallFailed if an op of the user's changed its inputs.
  std::vector<Answer> run(const Case& loaded, const Request& request);

  /// A framework's op that changes its input may have other faults too, so the check goes on.
  std::optional<CallFailed> mutation;
  std::atomic<Index> forward_calls = 0;
  std::atomic<Index> gradient_calls = 0;

 private:
  Target& target_;
  Clock::time_point deadline_;
  const Case* loaded_ = nullptr;
};

}  // namespace gradcheck
