#include "fuzz/search/triage.h"

#include "fuzz/shrink/reductions.h"
#include "ops/parallel.h"

namespace gradcheck {
namespace {

bool fails_alike(const Outcome& outcome, FindingKind kind) {
  return !outcome.findings.empty() && outcome.findings[0].kind == kind;
}

/// With its way and order, the spec replays with no flag, and shrinks without the cost of the other ways.
void ask_for_its_way(Failing& failing) {
  const std::optional<Way> way = failing.outcome.findings[0].way;
  if (way >= Way::forward) failing.failed.ways = {.named = {*way}};
  failing.failed.order = failing.outcome.findings[0].order;
}

}  // namespace

Triage::Triage(Findings& findings, const SearchSettings& settings, int most_shrunk)
    : findings_(findings),
      settings_(settings),
      most_shrunk_(most_shrunk),
      canaries_(thread_count()),
      overtime_(std::clamp(Seconds(settings_.deadline - Clock::now()) / 5, Seconds(4), Seconds(20))) {}

Clock::time_point Triage::with_overtime(double share) const {
  if (settings_.deadline == Clock::time_point::max()) return settings_.deadline;
  return settings_.deadline + std::chrono::duration_cast<Clock::duration>(share * overtime_);
}

Outcome Triage::try_case(const Case& tried, bool may_be_refused, CheckOptions options) {
  options.thorough = options.confirms = false;
  options.deadline = std::min(options.deadline, settings_.deadline);
  Target& target = settings_.target();
  Outcome outcome = check(tried, target, options);
  if (may_be_refused && fails_alike(outcome, FindingKind::forward_throws) &&
      outcome.findings[0].way < Way::forward) {
    outcome.verdict = Verdict::unsupported;
    outcome.reason = outcome.findings[0].message;
  }
  std::optional<Case>& canary = canaries_[thread_number()];
  if (outcome.verdict == Verdict::pass && !tried.expect.error && target.info().unsafe_memory) canary = tried;
  // A case that passed before and fails now shows a spoilt heap, at less cost than a new worker.
  const bool may_have_spoilt = outcome.verdict == Verdict::fail && target.info().unsafe_memory &&
                               !costs_a_worker(outcome.findings[0].kind);
  if (may_have_spoilt &&
      (tried.expect.error || !canary || check(*canary, target, options).verdict != Verdict::pass))
    target.refresh();
  return outcome;
}

bool Triage::is_worth_shrinking(History& history, const Failing& failing) const {
  const Cause raw(failing.failed, failing.outcome.findings[0]);
  if (settings_.skipped.kinds.contains(raw.kind)) return false;
  bool is_explained = false;
  for (const Node& node : failing.failed.nodes) {
    Cause in_node = raw;
    in_node.op = node.op;
    is_explained = is_explained || std::ranges::any_of(findings_.causes_in(node.op), [&](const Cause& known) {
                     return known.explains(in_node) ||
                            (known.features.contains(Trait::empty) && known.is_same_as(in_node));
                   });
  }
  // A known fault can look like a second one, so a few explained failures that bring a new feature are shrunk
  // too.
  auto& [seen, count] = history.shrunk[raw.symptom];
  const bool is_novel = !std::ranges::includes(seen, raw.features) && !raw.features.contains(Trait::empty) &&
                        !raw.features.contains(Trait::graph);
  const int few = most_shrunk_ / 4;
  const int allowed = is_explained ? (is_novel && !costs_a_worker(raw.kind) ? few : 0)
                                   : (costs_a_worker(raw.kind) ? few : most_shrunk_);
  if (count >= allowed) return false;
  ++count;
  seen.insert(raw.features.begin(), raw.features.end());
  return true;
}

std::optional<Failing> Triage::minimise(const Failing& failing, Clock::time_point limit) const {
  Target& target = settings_.target();
  const FindingKind kind = failing.outcome.findings[0].kind;
  CheckOptions options = settings_.options;
  options.thorough = options.confirms = false;
  options.ways = {};
  options.deadline = std::min(limit, with_overtime(0.5));
  const ShrinkLimits limits{
      features_of(failing.failed).contains(Trait::empty) || kind == FindingKind::timeout ? 50 : 300,
      options.deadline};
  const bool may_be_spoilt =
      target.info().unsafe_memory && kind != FindingKind::missing_gradient && !costs_a_worker(kind);
  // With no time left to tell, the failure stands until `confirm` says otherwise.
  const auto fails_afresh = [&](const Case& tried) {
    if (Clock::now() > options.deadline) return true;
    target.refresh();
    const Outcome outcome = check(tried, target, options);
    return fails_alike(outcome, kind) || Clock::now() > options.deadline;
  };
  Failing shrunk = shrink(failing, target, options, limits);
  if (may_be_spoilt && stop_signal == 0) {
    if (!fails_afresh(shrunk.failed)) {
      // Some steps were accepted only because an earlier one had spoilt the heap. Go again, carefully.
      if (!fails_afresh(failing.failed)) return std::nullopt;
      options.confirms = true;
      shrunk = shrink(failing, target, options, limits);
    }
    target.refresh();
  }
  // A graph that holds a node which fails by itself, in whatever way, shows nothing new.
  const auto fails_alone = [&](const Case& part) {
    return part.nodes.size() == 1 && check(part, target, options).verdict == Verdict::fail;
  };
  if (shrunk.failed.nodes.size() > 1 && offer_fewer_parts(shrunk.failed, fails_alone)) return std::nullopt;
  return shrunk;
}

void Triage::take(History& history, Failing failing, Clock::time_point limit) {
  Target& target = settings_.target();
  const std::vector<Finding>& found = failing.outcome.findings;
  if (found.size() > 1 && found.back().kind == FindingKind::mutates_input && !failing.failed.expect.error &&
      !failing.failed.wrt.empty()) {
    // With no gradient asked for, a forward pass that overwrites its input shows by itself.
    Case forward_only = failing.failed;
    forward_only.wrt.clear();
    Outcome outcome = check(forward_only, target, settings_.options);
    if (fails_alike(outcome, FindingKind::mutates_input))
      take(history, {std::move(forward_only), std::move(outcome)}, limit);
  }
  if (!is_worth_shrinking(history, failing)) return;
  const FindingKind kind = failing.outcome.findings[0].kind;
  ask_for_its_way(failing);
  std::optional<Failing> minimal = minimise(failing, limit);
  if (!minimal) return;
  Failing& shrunk = *minimal;
  const Cause cause(shrunk.failed, shrunk.outcome.findings[0]);
  if (costs_a_worker(kind)) {
    history.costly.push_back(cause);
    std::erase_if(history.costly.back().features, [&](const Feature& f) {
      return cause.features.contains(Trait::empty) && f != Trait::empty;
    });
  }
  const bool is_known = std::ranges::any_of(findings_.causes_in(cause.op),
                                            [&](const Cause& known) { return known.is_same_as(cause); });
  if (is_known || settings_.skipped.covers(features_of(shrunk.failed))) return;
  findings_.add(std::move(shrunk), stop_signal == 0 && Clock::now() < std::min(limit, with_overtime(0.5)));
  settings_.on_progress();
}

void Triage::keep_unshrunk(History& history, Failing failing) {
  if (!is_worth_shrinking(history, failing)) return;
  ask_for_its_way(failing);
  findings_.add(std::move(failing), false);
}

/// Runs each new finding as `check` would, in a worker that has seen no other failing case or, where a
/// framework cannot corrupt its own memory and is slow to start, none but the findings before it.
void Triage::confirm() {
  std::vector<Findings::Entry*> pending;
  for (Findings::Entry& entry : findings_.entries()) {
    if (!entry.is_confirmed) pending.push_back(&entry);
  }
  std::vector<char> is_fresh(thread_count());
  CheckOptions options = settings_.options;
  options.confirms = false;
  options.order = 1;
  options.ways = {};
  options.deadline = with_overtime(1);
  parallel_for(std::ssize(pending), [&](Index k) {
    if (Clock::now() > options.deadline) return;
    Findings::Entry& entry = *pending[k];
    Target& target = settings_.target();
    if (std::exchange(is_fresh[thread_number()], 1) == 0 || target.info().unsafe_memory) target.refresh();
    Outcome outcome = check(entry.failing.failed, target, options);
    // A check that could not tell has not shown the finding to be wrong.
    if (outcome.verdict == Verdict::inconclusive) return;
    if (!fails_alike(outcome, entry.cause.kind)) return findings_.withdraw(entry);
    entry.failing.outcome = std::move(outcome);
    entry.is_confirmed = true;
  });
}

}  // namespace gradcheck
