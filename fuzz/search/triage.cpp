#include "fuzz/search/triage.h"

#include "fuzz/shrink/reductions.h"
#include "ops/parallel.h"

namespace gradcheck {
namespace {

/// An audit meets hundreds of ops that say they lack something, and a worker takes seconds to start.
bool needs_a_worker_of_its_own(const Failing& failing, const TargetInfo& info, bool is_audit) {
  return info.unsafe_memory ||
         (info.runs_users_op(failing.failed) && !(is_audit && is_loud(failing.outcome.findings[0].kind)));
}

bool fails_alike(const Outcome& outcome, FindingKind kind) {
  return !outcome.findings.empty() && outcome.findings[0].kind == kind;
}

}  // namespace

Triage::Triage(Findings& findings, const SearchSettings& settings)
    : findings_(findings),
      settings_(settings),
      canaries_(thread_count()),
      overtime_(std::clamp(Seconds(settings_.deadline - Clock::now()) / 5, Seconds(4), Seconds(20))) {}

Clock::time_point Triage::with_overtime(double share) const {
  if (settings_.deadline == Clock::time_point::max()) return settings_.deadline;
  return settings_.deadline + std::chrono::duration_cast<Clock::duration>(share * overtime_);
}

CheckOptions Triage::options_for_a_spec(bool thorough, Clock::time_point deadline) const {
  CheckOptions options = settings_.options;
  options.thorough = thorough;
  options.confirms = options.looks_further = false;
  options.order = 1;
  options.ways = {};
  options.deadline = deadline;
  return options;
}

Outcome Triage::try_case(const Case& tried, CheckOptions options) {
  options.thorough = options.confirms = false;
  Target& target = settings_.target();
  Outcome outcome = check(tried, target, options);
  if (may_lie_outside(outcome, target) && !findings_.explain({tried, outcome}))
    return confirm(tried, std::move(outcome), target, options);
  if (!target.info().unsafe_memory) return outcome;
  std::optional<Case>& canary = canaries_[thread_number()];
  if (outcome.verdict == Verdict::pass && !tried.expect.error) canary = tried;
  if (outcome.verdict != Verdict::fail || costs_a_worker(outcome.findings[0].kind)) return outcome;
  // A case that passed before and fails now shows a spoilt heap, at less cost than a framework's new worker.
  try {
    if (tried.expect.error || !canary || check(*canary, target, options).verdict != Verdict::pass)
      target.refresh();
  } catch (const Interrupted&) {
    return outcome;  // The search ends at its next step, with this failure in hand.
  }
  return outcome;
}

std::list<Failing> Triage::parted(Failing failing) const {
  failing.failed.probes = failing.failed.probe_seed(settings_.options.seed);
  std::list<Failing> parts;
  for (const Finding& finding : failing.outcome.findings) {
    const auto input =
        std::ranges::find(failing.failed.input_names, finding.input) - failing.failed.input_names.begin();
    // Under a baseline, the fault of one input must not stand for that of another.
    const bool is_apart =
        settings_.options.looks_further && finding.entry && std::ranges::count(failing.failed.wrt, input) > 0;
    if (!parts.empty() && !finding.is_further && !is_apart) {
      parts.back().outcome.findings.push_back(finding);
      continue;
    }
    Failing& part = parts.emplace_back(failing);
    if (finding.is_further && finding.witness) part.failed = *finding.witness->variant;
    if (is_apart && parts.size() > 1 && failing.failed.expect.gradients.empty())
      part.failed.wrt = {static_cast<int>(input)};
    part.failed.probes = failing.failed.probes;
    if (finding.way >= Way::forward) part.failed.ways = {.named = {*finding.way}};
    part.failed.order = finding.order;
    part.outcome.findings = {finding};
  }
  return parts;
}

bool Triage::is_worth_shrinking(Record& record, const Failing& failing) const {
  const Cause raw(failing.failed, failing.outcome);
  // A known fault can look like a second one, so a few explained failures that bring a new feature are shrunk
  // too.
  auto& [seen, count] = record.shrunk[raw.symptom + raw.input];
  const bool is_novel = !std::ranges::includes(seen, raw.features) && !raw.features.contains(Trait::empty) &&
                        !raw.features.contains(Trait::graph);
  const int most = settings_.is_audit ? 4 : 24;
  const int allowed = findings_.explain(failing) ? (is_novel && !costs_a_worker(raw.kind) ? most / 4 : 0)
                                                 : (costs_a_worker(raw.kind) ? most / 4 : most);
  if (count >= allowed) return false;
  ++count;
  seen.insert(raw.features.begin(), raw.features.end());
  return true;
}

Failing Triage::minimise(const Failing& failing, const CheckOptions& options) const {
  Target& target = settings_.target();
  const FindingKind kind = failing.outcome.findings[0].kind;
  ShrinkLimits limits{
      features_of(failing.failed).contains(Trait::empty) || kind == FindingKind::timeout ? 50 : 300,
      options.deadline, settings_.skipped};
  Failing shrunk = shrink(failing, target, options, limits);
  if (target.info().unsafe_memory && kind != FindingKind::missing_gradient && !costs_a_worker(kind)) {
    const auto fails_afresh = [&](const Case& tried) {
      target.refresh();
      return run_context().stop_signal == 0 && fails_alike(check(tried, target, options), kind);
    };
    // Some steps may have been accepted only because an earlier one had spoilt the heap.
    limits.is_careful = !fails_afresh(shrunk.failed) && fails_afresh(failing.failed);
    if (limits.is_careful) shrunk = shrink(failing, target, options, limits);
    target.refresh();
  }
  // A graph that holds a node which fails by itself, in whatever way, is a case of that node's fault.
  std::optional<Failing> node;
  const auto fails_alone = [&](Case part) {
    if (part.nodes.size() > 1) return false;
    Outcome outcome = check(part, target, options);
    if (outcome.verdict == Verdict::fail) node = {std::move(part), std::move(outcome)};
    return node.has_value();
  };
  return shrunk.failed.nodes.size() > 1 && offer_fewer_parts(shrunk.failed, fails_alone)
             ? minimise(*node, options)
             : shrunk;
}

/// As `check` would run its spec, and with the earlier cases that it turns out to need.
Findings::Entry Triage::confirmed(Failing failing, bool is_smallest) const {
  Outcome outcome = confirm(failing.failed, failing.outcome, settings_.target(),
                            options_for_a_spec(true, with_overtime(1)));
  const bool is_confirmed = outcome.verdict == Verdict::fail && !outcome.is_cut_short;
  if (is_confirmed) failing.outcome = std::move(outcome);
  return {std::move(failing), is_confirmed, is_smallest};
}

void Triage::take(Record& record, const Failing& failing, Clock::time_point limit) try {
  Target& target = settings_.target();
  const CheckOptions options = options_for_a_spec(false, std::min(limit, with_overtime(0.5)));
  const std::vector<Finding>& found = failing.outcome.findings;
  if (found.size() > 1 && found.back().kind == FindingKind::mutates_input && !failing.failed.expect.error &&
      !failing.failed.wrt.empty()) {
    // With no gradient asked for, a forward pass that overwrites its input shows by itself.
    Case forward_only = failing.failed;
    forward_only.wrt.clear();
    Outcome outcome = check(forward_only, target, options);
    if (fails_alike(outcome, FindingKind::mutates_input))
      take(record, {std::move(forward_only), std::move(outcome)}, limit);
  }
  if (needs_history(found[0])) return findings_.add({failing, true, false});
  if (!is_worth_shrinking(record, failing)) return keep_unshrunk(failing);
  Findings::Entry entry(minimise(failing, options), false,
                        run_context().stop_signal == 0 && Clock::now() < options.deadline);
  const bool is_costly = costs_a_worker(entry.cause.kind);
  // A framework's own ops seldom keep state, so they wait for one fresh worker at the end.
  if (!findings_.has(entry.cause) &&
      (is_costly || needs_a_worker_of_its_own(failing, target.info(), settings_.is_audit)))
    entry = confirmed(std::move(entry.failing), entry.is_smallest);
  if (is_costly && !entry.cause.needs_history) {
    const Features features = features_of(entry.failing.failed);
    record.costly.push_back(features.contains(Trait::empty) ? Features{Trait::empty} : features);
  }
  findings_.add(std::move(entry));
  findings_.count_in(failing);
} catch (const OpError&) {
  keep_unshrunk(failing);
}

void Triage::keep_unshrunk(Failing failing) {
  if (!findings_.count_in(failing)) findings_.add({std::move(failing), false, false});
}

void Triage::confirm_the_rest() {
  std::vector<Findings::Entry*> pending;
  for (Findings::Entry& entry : findings_.entries()) {
    if (!entry.is_confirmed) pending.push_back(&entry);
  }
  std::vector<char> is_fresh(thread_count());
  const CheckOptions options = options_for_a_spec(true, with_overtime(1));
  parallel_for(std::ssize(pending), [&](Index k) {
    if (Clock::now() > options.deadline) return;
    Findings::Entry& entry = *pending[k];
    Target& target = settings_.target();
    if (std::exchange(is_fresh[thread_number()], 1) == 0 ||
        needs_a_worker_of_its_own(entry.failing, target.info(), settings_.is_audit))
      target.refresh();
    Outcome outcome = check(entry.failing.failed, target, options);
    findings_.replace(
        entry, fails_alike(outcome, entry.cause.kind)
                   ? Findings::Entry({entry.failing.failed, std::move(outcome)}, true, entry.is_smallest)
                   : confirmed(entry.failing, entry.is_smallest));
  });
}

}  // namespace gradcheck
