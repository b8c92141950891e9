#include "fuzz/search/campaign.h"

#include "fuzz/shrink/reductions.h"
#include "ops/parallel.h"

namespace gradcheck {
namespace {

bool fails_alike(const Outcome& outcome, FindingKind kind) {
  return !outcome.findings.empty() && outcome.findings[0].kind == kind;
}

}  // namespace

Campaign::Campaign(std::vector<Source> sources, Findings& findings, Settings settings)
    : findings_(findings),
      settings_(std::move(settings)),
      canaries_(thread_count()),
      overtime_(std::clamp(Seconds(settings_.deadline - Clock::now()) / 5, Seconds(4), Seconds(20))) {
  for (Source& source : sources) lanes_.push_back({std::move(source)});
}

Clock::time_point Campaign::with_overtime(double share) const {
  if (settings_.deadline == Clock::time_point::max()) return settings_.deadline;
  return settings_.deadline + std::chrono::duration_cast<Clock::duration>(share * overtime_);
}

void Campaign::run() {
  try {
    const Index lanes = std::ssize(lanes_);
    parallel_for(std::min(lanes, settings_.runs),
                 [&](Index k) { lanes_[k].source.survey(settings_.target(), settings_.deadline); });
    const Index per_round = (32 + lanes - 1) / lanes * lanes;
    while (started_ < settings_.runs && Clock::now() < settings_.deadline)
      round(std::min(per_round, settings_.runs - started_));
    confirm();
  } catch (const Interrupted&) {
    return;
  }
}

std::vector<std::string> Campaign::doubts() const {
  std::vector<std::string> all;
  for (const Lane& lane : lanes_) all.insert(all.end(), lane.source.doubts.begin(), lane.source.doubts.end());
  return all;
}

void Campaign::round(Index count) {
  const Index lanes = std::ssize(lanes_);
  const auto for_each_lane = [&](const auto& step) {
    parallel_for(std::min(lanes, count), [&](Index lane) {
      for (Index k = lane; k < count; k += lanes) step(lanes_[lane], k);
    });
  };
  std::vector<std::optional<Case>> cases(count);
  for_each_lane([&](Lane& lane, Index k) { cases[k] = lane.source.next(lane.costly); });
  started_ += count;

  CheckOptions quick = settings_.options;
  quick.thorough = quick.confirms = false;
  quick.deadline = settings_.deadline;
  std::vector<std::optional<Failing>> failures(count);
  std::vector<std::optional<bool>> were_refused(count);
  parallel_for(count, [&](Index k) {
    if (!cases[k] || Clock::now() > settings_.deadline) return;
    Target& target = settings_.target();
    Outcome outcome = check(*cases[k], target, quick);
    if (outcome.verdict == Verdict::inconclusive && Clock::now() > settings_.deadline) return;
    // Nothing says that a mutated input is valid for an unknown op, so the op may refuse it.
    if (lanes_[k % lanes].source.may_be_refused(*cases[k]) &&
        fails_alike(outcome, FindingKind::forward_throws))
      outcome.verdict = Verdict::unsupported;
    // Outputs of NaN are as good as a refusal.
    were_refused[k] = outcome.verdict == Verdict::unsupported || outcome.verdict == Verdict::inconclusive;
    ++verdicts[static_cast<std::size_t>(outcome.verdict)];
    std::optional<Case>& canary = canaries_[thread_number()];
    if (outcome.verdict == Verdict::pass && !cases[k]->expect.error && target.info().unsafe_memory)
      canary = cases[k];
    if (outcome.verdict == Verdict::fail) {
      // A case that passed before and fails now shows a spoilt heap, at less cost than a new worker.
      const bool may_have_spoilt = target.info().unsafe_memory && !costs_a_worker(outcome.findings[0].kind);
      if (may_have_spoilt &&
          (cases[k]->expect.error || !canary || check(*canary, target, quick).verdict != Verdict::pass))
        target.refresh();
      failures[k] = Failing{*cases[k], std::move(outcome)};
      // With a case of its own in the round, a lane need not wait for the others.
      if (count <= lanes) triage(lanes_[k], *std::exchange(failures[k], std::nullopt));
    }
    settings_.on_progress();
  });
  for_each_lane([&](Lane& lane, Index k) {
    if (were_refused[k]) lane.source.learn(*cases[k], *were_refused[k]);
    if (failures[k]) triage(lane, std::move(*failures[k]));
  });
  throw_if_interrupted();
}

bool Campaign::is_worth_shrinking(Lane& lane, const Failing& failing) const {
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
  auto& [seen, count] = lane.shrunk[raw.symptom];
  const bool is_novel = !std::ranges::includes(seen, raw.features) && !raw.features.contains(Trait::empty) &&
                        !raw.features.contains(Trait::graph);
  const int allowed =
      is_explained ? (is_novel && !costs_a_worker(raw.kind) ? 6 : 0) : (costs_a_worker(raw.kind) ? 6 : 24);
  if (count >= allowed) return false;
  ++count;
  seen.insert(raw.features.begin(), raw.features.end());
  return true;
}

std::optional<Failing> Campaign::minimise(const Failing& failing) const {
  Target& target = settings_.target();
  const FindingKind kind = failing.outcome.findings[0].kind;
  CheckOptions options = settings_.options;
  options.thorough = options.confirms = false;
  options.deadline = with_overtime(0.5);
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

void Campaign::triage(Lane& lane, Failing failing) {
  Target& target = settings_.target();
  const std::vector<Finding>& found = failing.outcome.findings;
  if (found.size() > 1 && found.back().kind == FindingKind::mutates_input && !failing.failed.expect.error &&
      !failing.failed.wrt.empty()) {
    // With no gradient asked for, a forward pass that overwrites its input shows by itself.
    Case forward_only = failing.failed;
    forward_only.wrt.clear();
    Outcome outcome = check(forward_only, target, settings_.options);
    if (fails_alike(outcome, FindingKind::mutates_input))
      triage(lane, {std::move(forward_only), std::move(outcome)});
  }
  if (!is_worth_shrinking(lane, failing)) return;
  const FindingKind kind = failing.outcome.findings[0].kind;
  std::optional<Failing> minimal = minimise(failing);
  if (!minimal) return;
  Failing& shrunk = *minimal;
  const Cause cause(shrunk.failed, shrunk.outcome.findings[0]);
  if (costs_a_worker(kind)) {
    lane.costly.push_back(cause);
    std::erase_if(lane.costly.back().features, [&](const Feature& f) {
      return cause.features.contains(Trait::empty) && f != Trait::empty;
    });
  }
  const bool is_known = std::ranges::any_of(findings_.causes_in(cause.op),
                                            [&](const Cause& known) { return known.is_same_as(cause); });
  if (is_known || settings_.skipped.covers(features_of(shrunk.failed))) return;
  findings_.add(std::move(shrunk), false);
  settings_.on_progress();
}

/// Runs each new finding as `check` would, in a worker that has seen no other failing case or, where a
/// framework cannot corrupt its own memory and is slow to start, none but the findings before it.
void Campaign::confirm() {
  std::vector<Findings::Entry*> pending;
  for (Findings::Entry& entry : findings_.entries()) {
    if (!entry.is_confirmed) pending.push_back(&entry);
  }
  std::vector<char> is_fresh(thread_count());
  CheckOptions options = settings_.options;
  options.confirms = false;
  options.order = 1;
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
