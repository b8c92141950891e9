#include "fuzz/search/search.h"

#include "checkers/io/input_error.h"
#include "ops/parallel.h"

namespace gradcheck {
namespace {

/// Sources share so many cases between them, so that even one source keeps every thread busy.
constexpr Index cases_at_once = 32;
constexpr int most_barren_turns = 64;
/// From this share of the time on, the failures in hand come before the ops that have not been reached.
constexpr double share_for_plain_cases = 0.8;
/// Compiling can take seconds a case, so it gets this share of the time that follows the plain cases.
constexpr double share_for_compiling = 0.3;
/// A case may take this many times an op's even share of the time, and shrinking three times that.
constexpr double shares_for_a_case = 2;
constexpr double cases_for_shrinking = 3;
constexpr Seconds least_for_a_case(3);
constexpr Seconds least_for_compiling(60);

Outcome without_verdict(Outcome outcome, Verdict verdict, std::string reason) {
  outcome.verdict = verdict;
  outcome.reason = std::move(reason);
  return outcome;
}

}  // namespace

Search::Search(const std::vector<CaseSource*>& sources, Findings& findings, SearchSettings settings)
    : settings_(std::move(settings)), triage_(findings, settings_) {
  const Index count = std::ssize(sources);
  for (Index k = 0; k < count; ++k)
    lanes_.push_back({sources[k], settings_.runs / count + static_cast<Index>(k < settings_.runs % count)});
}

Clock::time_point Search::limit(double cases, bool compiles) const {
  if (!is_timed() || !settings_.is_audit) return Clock::time_point::max();
  const Seconds share = Seconds(settings_.deadline - began_) * thread_count() / lanes_.size();
  return from_now(std::max(cases * std::max(shares_for_a_case * share, least_for_a_case),
                           compiles ? least_for_compiling : Seconds()));
}

void Search::run() {
  std::exception_ptr ending;
  parallel_for(std::min<Index>(thread_count(), std::ssize(lanes_)), [&](Index) {
    try {
      work();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!std::exchange(is_ending_, true)) ending = std::current_exception();
    }
  });
  for (Lane& lane : lanes_) {
    for (Failing& failing : lane.unshrunk) triage_.keep_unshrunk(std::move(failing));
  }
  if (ending) std::rethrow_exception(ending);
  triage_.confirm_the_rest();
}

void Search::work() {
  std::unique_lock lock(mutex_);
  while (!is_ending_) {
    throw_if_interrupted();
    const auto [lane, task] = next_task();
    if (lane == nullptr) return;
    lane->is_taken = true;
    threads_compiling_ += static_cast<int>(task == Task::compiling);
    lane->compiled += static_cast<int>(task == Task::compiling);
    lock.unlock();
    settings_.target().wake();
    const Clock::time_point start = Clock::now();
    if (task == Task::shrinking) {
      const Failing& failing = lane->unshrunk.front();
      triage_.take(lane->record, failing,
                   limit(cases_for_shrinking, failing.outcome.findings[0].way == Way::compile));
      lane->unshrunk.pop_front();
    } else {
      try_cases(*lane, task);
    }
    lock.lock();
    const Seconds taken = Clock::now() - start;
    lane->is_taken = false;
    threads_compiling_ -= static_cast<int>(task == Task::compiling);
    (task == Task::compiling ? compiling_ : lane->spent) += taken;
    if (task == Task::searching) searching_ += taken;
  }
}

bool Search::wants(const Lane& lane, Task task) const {
  if (lane.is_taken) return false;
  const bool may_run = lane.runs_left > 0 && lane.barren_turns < most_barren_turns;
  if (task == Task::shrinking) return !lane.unshrunk.empty() && Clock::now() < triage_.with_overtime(0.5);
  return may_run && lane.source->offers(task) &&
         (task != Task::compiling || is_timed() || lane.compiled == 0);
}

std::pair<Search::Lane*, Task> Search::next_task() {
  const bool is_over = Clock::now() > settings_.deadline;
  const bool is_late =
      is_timed() && Clock::now() - began_ > share_for_plain_cases * (settings_.deadline - began_);
  const bool may_compile =
      settings_.options.ways.includes(Way::compile) && !settings_.options.skipped.contains(Way::compile) &&
      (!is_timed() || (compiling_ <= share_for_compiling * (compiling_ + searching_) &&
                       threads_compiling_ < std::max(1.0, share_for_compiling * thread_count())));
  for (const Task task : {is_late ? Task::shrinking : Task::plain_cases,
                          is_late ? Task::plain_cases : Task::shrinking, Task::compiling, Task::searching}) {
    if ((task == Task::compiling && !may_compile) || (is_over && task != Task::shrinking)) continue;
    const auto claim = [&](const Lane& lane) {
      return task == Task::compiling ? lane.compiled : (task == Task::searching ? lane.spent.count() : 0);
    };
    Lane* best = nullptr;
    for (Lane& lane : lanes_) {
      if (wants(lane, task) && (best == nullptr || claim(lane) < claim(*best))) best = &lane;
    }
    if (best != nullptr) return {best, task};
  }
  return {nullptr, Task::searching};
}

void Search::try_cases(Lane& lane, Task task) {
  const Index wanted = settings_.is_audit ? 1 : (cases_at_once - 1) / std::ssize(lanes_) + 1;
  std::vector<Attempt> attempts;
  for (Index k = 0; k < wanted && lane.runs_left > 0; ++k) {
    std::optional<Attempt> made =
        lane.source->next(task, settings_.target(), settings_.deadline, lane.record.costly);
    lane.barren_turns = made ? 0 : lane.barren_turns + 1;
    if (made) attempts.push_back(std::move(*made));
    if (made) --lane.runs_left;
  }
  std::vector<std::optional<Outcome>> outcomes(attempts.size());
  std::exception_ptr ending;
  try {
    parallel_for(std::ssize(attempts), [&](Index k) {
      if (Clock::now() > settings_.deadline) return;
      outcomes[k] = try_case(*lane.source, attempts[k]);
      const std::lock_guard lock(mutex_);
      ledger.enter(*outcomes[k]);
      settings_.on_progress(ledger.total());
    });
  } catch (...) {
    ending = std::current_exception();
  }
  for (std::size_t k = 0; k < attempts.size(); ++k) {
    if (!outcomes[k]) continue;
    lane.source->learn(attempts[k].tried, *outcomes[k]);
    if (outcomes[k]->verdict == Verdict::fail)
      lane.unshrunk.splice(lane.unshrunk.end(),
                           triage_.parted({std::move(attempts[k].tried), std::move(*outcomes[k])}));
  }
  if (ending) std::rethrow_exception(ending);
}

/// Here alone can a failure be taken away, and only for a reason that the ledger then shows.
Outcome Search::try_case(const CaseSource& source, const Attempt& attempt) try {
  CheckOptions options = settings_.options;
  options.skipped.insert(attempt.left_out.begin(), attempt.left_out.end());
  options.deadline = std::min(limit(1, !attempt.left_out.contains(Way::compile)), triage_.with_overtime(0.5));
  Outcome outcome = triage_.try_case(attempt.tried, options);
  if (outcome.verdict != Verdict::fail) return outcome;
  const Finding& finding = outcome.findings[0];
  // A refusal comes every time.
  if (attempt.may_be_refused && finding.kind == FindingKind::forward_throws && finding.way < Way::forward &&
      triage_.try_case(attempt.tried, options).verdict == Verdict::fail) {
    const bool is_special = attempt.tried.may_be_refused && !settings_.is_audit;
    return without_verdict(outcome, Verdict::unsupported,
                           (is_special ? "at special inputs: " : "") + finding.message);
  }
  std::string reason = source.excuse(attempt.tried, outcome, settings_.target(), options);
  if (settings_.skipped.kinds.contains(finding.kind))
    reason = fmt::format("it fails with {}, which --skip leaves out", name_of(finding.kind));
  return reason.empty() ? outcome : without_verdict(outcome, Verdict::inconclusive, std::move(reason));
} catch (const OpError& error) {
  return without_verdict({}, Verdict::unsupported, error.what());
} catch (const InputError& error) {
  if (!settings_.is_audit) throw;
  return without_verdict({}, Verdict::unsupported,
                         error.what());  // One op must not end the audit of the others.
}

}  // namespace gradcheck
