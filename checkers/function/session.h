#pragma once

#include <atomic>

#include "checkers/error_model.h"
#include "checkers/function/mishap.h"
#include "checkers/options.h"

namespace gradcheck {

/// A target's work on one case: it keeps the right variant loaded, counts calls, and watches the clock
/// and the inputs.
class Session {
 public:
  Session(Target& target, const CheckOptions& options);

  [[nodiscard]] const TargetInfo& info() const { return target_.info(); }
  Loaded load(const Case& loaded);
  /// Throws CutShort, and CallFailed if an op of the user's changed its inputs. An exception of such an op is
  /// among the answers only if the same call throws again, and the plain one does not.
  std::vector<Answer> run(const Case& loaded, Request request);
  /// Either end may throw as `run` does.
  Later<Replies> start(const Case& loaded, Plan plan);
  /// What so many calls are likely to take, judging by those made so far.
  [[nodiscard]] Seconds time_for(Index forward, Index gradient) const;
  /// Tells the user of `work` with so many calls, if it will take long.
  void announce(const std::string& work, Index forward, Index gradient);
  /// Gives the work that follows a timeout of its own.
  void restart_clock() { timeout_ = from_now(allowed_); }

  /// While a mismatch is open, a limited number of calls may pass the timeout, so that a slow op
  /// with a wrong gradient still fails.
  std::atomic<bool> has_open_mismatch = false;

  /// A framework's op that changes its input may have other faults too, so the check goes on.
  std::optional<CallFailed> mutation;
  /// An exception from a call that has also run without one. The check goes on with that other answer.
  std::optional<Finding> sporadic;
  /// Inputs that were written to, and rightly so: with the framework's knowledge, and as buffers.
  std::set<std::string> declared_writes;
  std::set<std::string> written_buffers;
  /// As in an answer.
  std::string other_meaning;
  std::vector<int> complex_outputs;
  std::vector<std::string> notes;
  std::string doubt;
  bool is_held = false;
  /// As in `Loaded`.
  std::vector<std::string> as_called;
  std::atomic<Index> forward_calls = 0;
  std::atomic<Index> gradient_calls = 0;

 private:
  void prepare(const Case& loaded, Request& request);
  template <class Work>
  auto wait_for(const Request& request, const Work& work);
  void watch_clock(Index calls);
  void show_progress(Clock::time_point now) const;
  void confirm_exceptions(const Request& request, std::vector<Answer>& answers);
  void watch_answers(const Request& request, std::vector<Answer>& answers);
  void watch_inputs(const Request& request, std::size_t query, const Answer& answer);

  Target& target_;
  const CheckOptions& options_;
  Clock::time_point began_;
  /// Clock ticks spent in forward and in gradient calls.
  std::array<std::atomic<Clock::rep>, 2> ticks_{};
  std::atomic<Index> announced_calls_ = 0;  ///< The count of all calls at which announced work ends.
  Seconds allowed_;
  Clock::time_point timeout_;
  Clock::time_point deadline_;
  std::atomic<Index> overtime_calls_ = model::overtime_calls;
  const Case* loaded_ = nullptr;
  std::map<Mode, Request> plain_calls_;  ///< One of each mode that has run on the loaded case.
};

}  // namespace gradcheck
