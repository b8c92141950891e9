#pragma once

#include <atomic>

#include "checkers/interrupt.h"
#include "checkers/outcome.h"

namespace gradcheck {

/// A target's work on one case: it keeps the right variant loaded, counts calls and watches the clock.
class Session {
 public:
  Session(Target& target, Clock::time_point deadline) : target_(target), deadline_(deadline) {}

  [[nodiscard]] const TargetInfo& info() const { return target_.info(); }
  [[nodiscard]] Clock::time_point deadline() const { return deadline_; }
  Loaded load(const Case& loaded);
  /// Throws Halt when the time is up, the target is lost, or an op of the user's changed its inputs.
  std::vector<Answer> run(const Case& loaded, const Request& request);

  /// A framework's op that changes its input may have other faults too, so the check goes on.
  std::optional<Finding> mutation;
  std::atomic<Index> forward_calls = 0;
  std::atomic<Index> gradient_calls = 0;

 private:
  Target& target_;
  Clock::time_point deadline_;
  const Case* loaded_ = nullptr;
};

/// The request, cut down to one of its queries.
std::shared_ptr<Witness> witness_of(const Request& request, std::size_t query = 0);

/// Ends the check with what a failure at the case's own inputs amounts to.
[[noreturn]] void halt_for(const Failure& failure, const Request& request, std::size_t query = 0);

}  // namespace gradcheck
