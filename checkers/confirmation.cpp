// A check among others: what its worker ran before, and whether a failure needs any of that.
#include "checkers/check.h"
#include "checkers/diagnosis/places.h"
#include "checkers/diagnosis/symptom.h"
#include "checkers/function/mishap.h"
#include "checkers/targets/history.h"

namespace gradcheck {
namespace {

bool has_failed(const Outcome& outcome) { return outcome.verdict == Verdict::fail; }
bool lost_its_worker(const Outcome& outcome) {
  return std::ranges::any_of(outcome.findings, costs_a_worker, &Finding::kind);
}

/// So that it makes the same calls under any flags.
Case with_options(Case ran, const CheckOptions& options) {
  ran.probes = ran.probe_seed(options.seed);
  ran.order = std::max(ran.order, options.order);
  ran.skipped.insert(options.skipped.begin(), options.skipped.end());
  ran.ways.named.insert(options.ways.named.begin(), options.ways.named.end());
  ran.ways.all = ran.ways.all || options.ways.all;
  return ran;
}

Outcome check_on_record(const Case& given, Target& target, const CheckOptions& options) {
  target.wake();
  const std::shared_ptr<History> history = target.history;
  Outcome outcome = check_alone(given, target, options);
  if (!history) return outcome;
  // A layer may go on in a new worker, but the death of the old one stands.
  if (history->loss && !history->loss->timed_out && !has_failed(outcome)) {
    outcome.verdict = Verdict::fail;
    outcome.resolution.reset();
    outcome.reason.clear();
    outcome.findings = {{.kind = FindingKind::crash,
                         .message = history->loss->what(),
                         .traceback = history->loss->output,
                         .witness = witness_of({})}};
  }
  if (has_failed(outcome)) outcome.earlier = history->cases();
  if (!lost_its_worker(outcome)) target.history->add(with_options(given, options), has_failed(outcome));
  return outcome;
}

/// In a fresh worker. A fault that counts calls may strike in one of the earlier cases, and that counts too.
Outcome check_after(const std::vector<Earlier>& earlier, const Case& given, Target& target,
                    const CheckOptions& options) {
  target.refresh();
  std::vector<Finding> sooner;
  for (const Earlier& each : earlier) {
    Outcome outcome = check_on_record(*each.ran, target, options);
    if (!has_failed(outcome) || !sooner.empty() || (each.failed && !lost_its_worker(outcome))) continue;
    sooner = std::move(outcome.findings);
    for (Finding& finding : sooner) {
      finding.add_advice("this was in the earlier case " + each.ran->name);
      if (finding.witness && !finding.witness->variant) finding.witness->variant = each.ran;
    }
  }
  Outcome outcome = check_on_record(given, target, options);
  if (!has_failed(outcome) && !sooner.empty()) {
    outcome.verdict = Verdict::fail;
    outcome.resolution.reset();
    outcome.reason.clear();
    outcome.findings = std::move(sooner);
  }
  outcome.earlier = earlier;
  for (Finding& finding : outcome.findings) {
    for (const Earlier& each : earlier) finding.after.push_back(each.ran->name);
    // Which call a count runs out in says nothing of the way that it was made.
    if (earlier.empty() || finding.entry || finding.way >= Way::forward) continue;
    finding.way.reset();
    finding.mistake.reset();
    finding.diagnosis.clear();
  }
  if (!earlier.empty() || (has_failed(outcome) && target.info().unsafe_memory)) target.refresh();
  return outcome;
}

/// The failure after the fewest of these cases, if they bring it back.
std::optional<Outcome> recall(const std::vector<Earlier>& history, const Case& given, Target& target,
                              const CheckOptions& options) {
  // A plugin's worker starts in milliseconds, and a framework's in seconds.
  const int cost_of_a_start = target.info().standalone_backward ? 100 : 1000;
  constexpr int cost_of_a_hang = 8000;
  Index budget = 24'000;  // In checks.
  std::optional<Outcome> best;
  const auto shows = [&](const std::vector<Earlier>& earlier) {
    if ((best && budget <= 0) || Clock::now() > options.deadline) return false;
    Outcome outcome = check_after(earlier, given, target, options);
    budget -= cost_of_a_start + std::ssize(earlier);
    if (!has_failed(outcome)) return false;
    if (outcome.findings[0].kind == FindingKind::timeout) budget -= cost_of_a_hang;
    best = std::move(outcome);
    return true;
  };
  std::vector<Earlier> passed = history;
  std::erase_if(passed, [](const Earlier& each) { return each.failed; });
  // Calls that were made outside any case, or forgotten, may have counted too.
  std::vector<Earlier> twice = history;
  twice.push_back({std::make_shared<const Case>(with_options(given, options))});
  twice.insert(twice.end(), history.begin(), history.end());
  if (!(passed.size() > 1 && shows({passed.front()})) && !(!passed.empty() && shows(passed)) &&
      !(passed.size() < history.size() && shows(history)) && !shows(twice))
    return std::nullopt;
  // A failure that comes by chance needs no earlier case.
  if (!has_failed(check_after(best->earlier, given, target, options)) && Clock::now() < options.deadline)
    return std::nullopt;
  fewest(best->earlier, shows);
  return best;
}

/// A fresh worker costs a framework seconds, so there it is kept for the first failure of a kind in a user's
/// op.
std::optional<std::string> reason_to_confirm(const Case& given, const Outcome& outcome, Target& target) {
  if (outcome.earlier.empty() && !may_lie_outside(outcome, target)) return std::nullopt;
  const FindingKind kind = outcome.findings[0].kind;
  if (outcome.earlier.empty() && kind == FindingKind::timeout) return std::nullopt;
  if (lost_its_worker(outcome) || (target.info().unsafe_memory && kind != FindingKind::missing_gradient))
    return "";
  if (!target.info().runs_users_op(given)) return std::nullopt;
  const bool has_run_the_op = std::ranges::any_of(outcome.earlier, [&](const Earlier& each) {
    return !each.failed && each.ran->op_label() == outcome.op;
  });
  const std::string key = has_run_the_op ? outcome.op + ": " + symptom_of(outcome.findings[0]) : "other ops";
  return target.history->standing_alone.contains(key) ? std::nullopt : std::optional(key);
}

/// The case without what shows this finding. Nothing if no more can be checked.
std::optional<Case> past(Case given, const Finding& finding) {
  if (finding.way) return given.skipped.insert(*finding.way).second ? std::optional(given) : std::nullopt;
  const auto is_at_fault = [&](int input) { return given.input_names[input] == finding.input; };
  if (costs_a_worker(finding.kind) || given.wrt.size() < 2 || std::erase_if(given.wrt, is_at_fault) == 0)
    return std::nullopt;
  std::erase_if(given.expect.gradients, [&](const auto& gradient) { return is_at_fault(gradient.first); });
  given.is_wrt_given = true;
  return given.numeric || !given.expect.gradients.empty() ? std::optional(given) : std::nullopt;
}

/// Adds the faults of the other inputs, and then those of the ways, which run only on a gradient that passes.
void look_further(const Case& given, Outcome& outcome, Target& target, const CheckOptions& options) {
  constexpr int most_rounds = 32;
  const Finding first = outcome.findings[0];
  // Only this has the parameters that the op owns.
  const bool has_variant = first.witness && first.witness->variant && !first.way;
  const Case whole = has_variant ? *first.witness->variant : given;
  const auto follow = [&](std::optional<Case> rest) {
    for (int round = 0; rest && round < most_rounds; ++round) {
      if (target.info().unsafe_memory) target.refresh();
      Outcome next = check_on_record(*rest, target, options);
      if (!has_failed(next)) return;
      Finding& found = next.findings[0];
      const auto is_it = [&](const Finding& known) {
        return known.input == found.input && symptom_of(known) == symptom_of(found);
      };
      found.is_further = true;
      if (found.witness && !found.witness->variant)
        found.witness->variant = std::make_shared<const Case>(*rest);
      if (std::ranges::none_of(outcome.findings, is_it)) outcome.findings.push_back(found);
      rest = past(std::move(*rest), found);
    }
  };
  follow(past(whole, first));
  Case lenient = whole;
  for (const Finding& finding : outcome.findings) {
    if (!finding.way) lenient.tolerance = std::max(lenient.tolerance, 2 * error_in(finding).value_or(1));
  }
  constexpr double most_tolerance = 0.25;
  if (lenient.tolerance > whole.tolerance && lenient.tolerance < most_tolerance) follow(std::move(lenient));
  if (target.info().unsafe_memory) target.refresh();
}

}  // namespace

bool may_lie_outside(const Outcome& outcome, const Target& target) {
  if (!has_failed(outcome) || !costs_a_worker(outcome.findings[0].kind)) return false;
  return outcome.findings[0].kind == FindingKind::timeout ||
         (target.history && target.history->loss && target.history->loss->was_killed);
}

Outcome confirm(const Case& given, Outcome seen, Target& target, const CheckOptions& options) {
  const bool is_outside = may_lie_outside(seen, target);
  try {
    if (Outcome alone = check_after(given.after, given, target, options); has_failed(alone)) return alone;
    if (std::optional<Outcome> recalled =
            target.history ? recall(seen.earlier, given, target, options) : std::nullopt)
      return std::move(*recalled);
    seen.is_cut_short = Clock::now() > options.deadline;
  } catch (const Interrupted&) {
    if (is_outside) throw;  // Whatever stops the run has stopped the worker too.
    seen.is_cut_short = true;
  } catch (const TargetUnavailable&) {
    seen.is_cut_short = true;
  }
  seen.earlier.clear();
  if (seen.is_cut_short) return seen;
  for (Finding& finding : seen.findings) finding.is_repeated = false;
  if (!is_outside) return seen;
  seen.verdict = Verdict::inconclusive;
  seen.reason =
      seen.findings[0].message + "; a fresh worker did not repeat that, and the cause may lie outside the op";
  seen.findings.clear();
  return seen;
}

Outcome check(const Case& given, Target& target, const CheckOptions& options) {
  if (!given.after.empty()) return check_after(given.after, given, target, options);
  Outcome outcome = check_on_record(given, target, options);
  if (has_failed(outcome) && options.confirms && target.history) {
    if (const std::optional<std::string> key = reason_to_confirm(given, outcome, target)) {
      outcome = confirm(given, std::move(outcome), target, options);
      if (!has_failed(outcome) || outcome.is_cut_short || needs_history(outcome.findings[0])) return outcome;
      if (!key->empty()) target.history->standing_alone.insert(*key);
    }
    outcome.earlier.clear();
    if (target.info().unsafe_memory && outcome.findings[0].kind != FindingKind::missing_gradient)
      target.refresh();
  }
  try {
    if (has_failed(outcome) && options.looks_further) look_further(given, outcome, target, options);
    if (has_failed(outcome) && options.thorough) find_places(given, outcome, target, options);
  } catch (const Interrupted&) {
    outcome.is_cut_short = true;
  } catch (const TargetUnavailable&) {
    outcome.is_cut_short = true;
  }
  return outcome;
}

}  // namespace gradcheck
