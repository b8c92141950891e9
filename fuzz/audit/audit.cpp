#include "fuzz/audit/audit.h"

#include "checkers/io/input_error.h"
#include "fuzz/audit/conventions.h"
#include "ops/parallel.h"

namespace gradcheck {
namespace {

constexpr int most_shrunk_in_an_audit = 4;
constexpr int most_plain_cases = 12;
constexpr int most_plain_failures = 3;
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

Ways all_optional_ways() { return {optional_ways.begin(), optional_ways.end()}; }

std::string setback_in(const Outcome& outcome) {
  if (outcome.verdict == Verdict::fail)
    return fmt::format("it fails with {}", name_of(outcome.findings[0].kind));
  if (outcome.verdict == Verdict::pass) return outcome.has_gradient ? "" : "its gradient is zero";
  return outcome.reason.substr(0, outcome.reason.find('\n'));
}

}  // namespace

Audit::Audit(std::vector<OpCases> ops, Findings& findings, SearchSettings settings)
    : settings_(std::move(settings)), triage_(findings, settings_, most_shrunk_in_an_audit) {
  lanes_.reserve(ops.size());
  const Index count = std::ssize(ops);
  for (Index k = 0; k < count; ++k)
    lanes_.push_back(
        {std::move(ops[k]), settings_.runs / count + static_cast<Index>(k < settings_.runs % count)});
}

Clock::time_point Audit::limit(double cases, bool compiles) const {
  if (!is_timed()) return Clock::time_point::max();
  const Seconds share = Seconds(settings_.deadline - began_) * thread_count() / lanes_.size();
  return from_now(std::max(cases * std::max(shares_for_a_case * share, least_for_a_case),
                           compiles ? least_for_compiling : Seconds()));
}

void Audit::search() {
  const auto keep_failures = [&] {
    for (Lane& lane : lanes_) {
      for (Failing& failing : std::exchange(lane.unshrunk, {}))
        triage_.keep_unshrunk(lane.history, std::move(failing));
    }
  };
  try {
    parallel_for(thread_count(), [&](Index) { work(); });
  } catch (...) {
    keep_failures();
    throw;
  }
  keep_failures();
}

void Audit::work() {
  std::unique_lock lock(mutex_);
  while (Clock::now() < settings_.deadline) {
    throw_if_interrupted();
    const auto [lane, task] = next_task();
    if (lane == nullptr) return;
    lane->is_taken = true;
    threads_compiling_ += static_cast<int>(task == Task::compiling);
    lock.unlock();
    settings_.target().wake();
    const Clock::time_point start = Clock::now();
    try {
      perform(*lane, task);
    } catch (const OpError& error) {
      give_up(*lane, task, error.what());
    } catch (const InputError& error) {
      give_up(*lane, task, error.what());
    }
    lock.lock();
    const Seconds taken = Clock::now() - start;
    lane->is_taken = false;
    threads_compiling_ -= static_cast<int>(task == Task::compiling);
    (task == Task::compiling ? compiling_ : lane->spent) += taken;
    if (task == Task::searching) searching_ += taken;
  }
}

bool Audit::wants(const Lane& lane, Task task) const {
  if (lane.is_taken) return false;
  if (task == Task::shrinking) return !lane.unshrunk.empty() && (is_timed() || lane.has_had_plain_cases);
  if (lane.runs >= lane.quota || lane.barren_turns >= most_barren_turns) return false;
  if (task == Task::plain_cases) return !lane.has_had_plain_cases;
  return task == Task::searching || (!lane.cases.passed().empty() && (is_timed() || lane.compiled == 0));
}

std::pair<Audit::Lane*, Audit::Task> Audit::next_task() {
  const bool is_late =
      is_timed() && Clock::now() - began_ > share_for_plain_cases * (settings_.deadline - began_);
  const bool may_compile =
      settings_.options.ways.includes(Way::compile) && !settings_.options.skipped.contains(Way::compile) &&
      (!is_timed() || (compiling_ <= share_for_compiling * (compiling_ + searching_) &&
                       threads_compiling_ < std::max(1.0, share_for_compiling * thread_count())));
  for (const Task task : {is_late ? Task::shrinking : Task::plain_cases,
                          is_late ? Task::plain_cases : Task::shrinking, Task::compiling, Task::searching}) {
    if (task == Task::compiling && !may_compile) continue;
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

void Audit::perform(Lane& lane, Task task) {
  if (task == Task::plain_cases) return run_plain_cases(lane);
  if (task == Task::shrinking) {
    const bool compiles = lane.unshrunk.back().outcome.findings[0].way == Way::compile;
    triage_.take(lane.history, lane.unshrunk.back(), limit(cases_for_shrinking, compiles));
    return lane.unshrunk.pop_back();
  }
  if (task == Task::compiling) {
    Ways others = all_optional_ways();
    others.erase(Way::compile);
    const std::vector<Case>& passed = lane.cases.passed();
    Case again = passed[lane.compiled++ % passed.size()];
    again.may_be_refused = true;  // So that it is not remembered twice.
    return run(lane, Attempt{std::move(again), true}, others);
  }
  // A way that always fails would hide those after it.
  Ways left_out = lane.runs % 4 == 0 ? Ways() : lane.faulty_ways;
  left_out.insert(Way::compile);
  // These cost several plain checks each, and depend little on the values.
  if (lane.runs % 3 != 0) left_out.insert({Way::vmap, Way::autocast});
  run(lane, lane.cases.searching(settings_.target(), settings_.deadline, lane.history.costly), left_out);
}

void Audit::give_up(Lane& lane, Task task, const std::string& reason) {
  if (task == Task::shrinking) {
    triage_.keep_unshrunk(lane.history, std::move(lane.unshrunk.back()));
    return lane.unshrunk.pop_back();
  }
  ++lane.barren_turns;
  ++verdicts[static_cast<std::size_t>(Verdict::unsupported)];
  if (task != Task::plain_cases) return;
  lane.setback = reason;
  lane.has_had_plain_cases = true;
  ++reached;
}

void Audit::run_plain_cases(Lane& lane) {
  for (int k = 0; k < most_plain_cases && !lane.is_verified() && lane.failures < most_plain_failures; ++k) {
    if (lane.runs >= lane.quota) return;
    run(lane, lane.cases.plain(settings_.target(), settings_.deadline),
        k == 0 ? Ways{Way::compile} : all_optional_ways());
    if (Clock::now() > settings_.deadline) return;
  }
  lane.has_had_plain_cases = true;
  ++reached;
}

void Audit::run(Lane& lane, std::optional<Attempt> made, const Ways& left_out) {
  lane.barren_turns = made ? 0 : lane.barren_turns + 1;
  if (!made) return;
  CheckOptions options = settings_.options;
  options.skipped.insert(left_out.begin(), left_out.end());
  options.deadline = limit(1, !left_out.contains(Way::compile));
  Outcome outcome = triage_.try_case(made->tried, made->may_be_refused, options);
  if (outcome.verdict == Verdict::inconclusive && Clock::now() > settings_.deadline) return;
  if (outcome.verdict == Verdict::fail) {
    outcome.reason = convention_behind(made->tried, outcome, settings_.target(), options);
    if (!outcome.reason.empty()) outcome.verdict = Verdict::inconclusive;
  }
  ++lane.runs;
  ++verdicts[static_cast<std::size_t>(outcome.verdict)];
  lane.cases.learn(made->tried, outcome);
  lane.ways_run.insert(outcome.ways.begin(), outcome.ways.end());
  if (!lane.has_had_plain_cases && lane.failures == 0 && !setback_in(outcome).empty())
    lane.setback = setback_in(outcome);
  if (outcome.verdict == Verdict::fail) {
    ++lane.failures;
    if (const std::optional<Way> way = outcome.findings[0].way) lane.faulty_ways.insert(*way);
    const auto is_alike = [&](const Failing& other) {
      return symptom_of(other.outcome.findings[0]) == symptom_of(outcome.findings[0]);
    };
    if (std::ranges::none_of(lane.unshrunk, is_alike))
      lane.unshrunk.push_back({std::move(made->tried), std::move(outcome)});
  }
  settings_.on_progress();
}

}  // namespace gradcheck
