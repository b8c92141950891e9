#include "fuzz/audit/audit.h"

#include <numeric>

#include "checkers/case/case_writer.h"
#include "ops/parallel.h"
#include "tool/audit/inventory.h"
#include "tool/commands/commands.h"
#include "tool/publish.h"
#include "tool/report/baseline.h"
#include "tool/searching.h"
#include "tool/terminal.h"

namespace gradcheck {
namespace {

constexpr Seconds default_audit_time(600);
/// Of the time, for finding out which of the functions that no suite has are differentiable.
constexpr double share_for_probing = 0.05;

/// Replays the findings of the folder and of the baseline. A known failure that is gone gets a row, since
/// only its own spec can show that it was mended.
void replay_earlier_findings(const Settings& settings, const Inventory& inventory, Targets& targets,
                             Findings& findings, Report& report) {
  std::error_code missing;
  const Baseline baseline = std::filesystem::is_regular_file(settings.baseline, missing)
                                ? read_baseline(settings.baseline)
                                : Baseline();
  std::vector<Spec> stored = stored_specs(settings, report);
  for (const auto& failure : baseline.failures) {
    if (!failure.second.spec.empty() && std::ranges::count(stored, failure.first, &Spec::name) == 0)
      stored.push_back(
          {failure.first, std::make_shared<const std::string>(), parse_json(failure.second.spec)});
  }
  std::erase_if(stored, [&](const Spec& spec) { return !inventory.includes(spec); });
  for (Outcome& outcome : replay(stored, settings, targets, findings, report)) {
    if (baseline.failures.contains(outcome.name)) report.rows.push_back({std::move(outcome), INT32_MAX});
  }
}

/// These calls are made blindly, so no worker that has made one runs a case afterwards.
void probe_others(const Inventory& inventory, Targets& targets, Clock::time_point deadline,
                  Coverage& coverage) {
  std::mutex mutex;
  parallel_for(std::ssize(inventory.others), [&](Index k) {
    throw_if_interrupted();
    if (Clock::now() > deadline) return;
    const std::string& op = inventory.others[k];
    try {
      const Json reply = targets.ask({{"request", "probe"}, {"op", op}});
      const Json* const gradient = reply.given("gradient");
      const std::lock_guard lock(mutex);
      if (gradient != nullptr) coverage.unclassified.erase(op);
      if (gradient != nullptr && gradient->flag("gradient")) coverage.uncovered.insert(op);
    } catch (const TargetLost&) {
      return;
    }
  });
}

void account_for_ops(const Audit& audit, const Inventory& inventory, const Settings& settings,
                     Coverage& coverage) {
  std::map<Way, Coverage::Names> by_way;
  for (const std::string& op : inventory.absent)
    coverage.unverified[inventory.functions.at(op)] = "the target lacks it";
  for (const Audit::Lane& lane : audit.lanes()) {
    const auto counted = inventory.functions.find(lane.cases.op());
    if (counted == inventory.functions.end()) continue;
    const std::string& function = counted->second;
    for (const Way way : lane.ways_run) by_way[way].insert(function);
    if (lane.is_verified()) {
      coverage.verified.insert(function);
    } else if (!lane.has_had_plain_cases) {
      coverage.unreached.insert(function);
    } else {
      const char* const lack = lane.runs == 0 ? "no case could be made for it" : "it has too few shapes";
      coverage.unverified[function] = lane.setback.empty() ? lack : lane.setback;
    }
  }
  for (const std::string& function : coverage.verified) coverage.unverified.erase(function);
  std::erase_if(coverage.unreached, [&](const std::string& function) {
    return coverage.verified.contains(function) || coverage.unverified.contains(function);
  });
  for (const Way way : optional_ways) {
    if (settings.options.ways.includes(way))
      coverage.ops_by_way[std::string(name_of(way))] = std::ssize(by_way[way]);
  }
}

/// A finding's position is its rank, so that merged shards list the worst first too.
void list_with_specs(Findings& findings, const Settings& settings, Report& report) {
  std::size_t row = report.rows.size();
  list_findings(findings, settings, report);
  for (const Findings::Entry& entry : findings.entries()) {
    report.rows[row].position = entry.cause.rank();
    report.rows[row++].spec = spec_text(parse_json(write_spec(entry.failing.failed)));
  }
}

}  // namespace

int run_audit(const Settings& settings) {
  const Clock::time_point began = Clock::now();
  const SourceSettings shared{settings.options.seed, settings.dtype, skipped_classes(settings)};
  Targets targets(settings);
  Inventory inventory(settings, shared, targets);
  Report report;
  report.target_name = targets.info().name;
  report.target_version = targets.info().version;
  report.run_id = inventory.run_id;
  report.shard = settings.shard;
  report.errors = inventory.errors;
  Coverage& coverage = report.coverage.emplace();
  coverage.uncovered = inventory.without_spec;
  coverage.unclassified = {inventory.others.begin(), inventory.others.end()};
  Findings findings(settings.findings);
  replay_earlier_findings(settings, inventory, targets, findings, report);

  SearchSettings plan{settings.options, settings.runs.value_or(INT64_MAX), Clock::time_point::max(),
                      shared.skipped, [&]() -> Target& { return targets.mine(); }};
  const bool is_timed = settings.time || !settings.runs;
  const Seconds time(settings.time.value_or(default_audit_time.count()));
  const Seconds for_probing = inventory.others.empty() ? Seconds() : share_for_probing * time;
  if (is_timed) plan.deadline = from_now(time - for_probing - (Clock::now() - began));
  std::optional<StatusLine> status(std::in_place, StatusLine::Elsewhere::logs);
  std::optional<Audit> audit;
  const auto runs_so_far = [&] {
    return std::accumulate(audit->verdicts.begin(), audit->verdicts.end(), Index{0});
  };
  plan.on_progress = [&] {
    status->update([&] {
      return fmt::format("{:.0f} s, {}/{} ops reached, {} cases, {} distinct findings",
                         Seconds(Clock::now() - began).count(), audit->reached.load(), audit->lanes().size(),
                         runs_so_far(), findings.size());
    });
  };
  audit.emplace(std::move(inventory.ops), findings, std::move(plan));
  try {
    audit->search();
    audit->confirm();
    probe_others(inventory, targets, is_timed ? from_now(for_probing) : Clock::time_point::max(), coverage);
  } catch (const Interrupted&) {
    report.interrupted = true;
    stop_signal = 0;  // The report needs the parsers, which it would stop.
  } catch (const TargetUnavailable& error) {
    report.errors.emplace_back(
        fmt::format("the target {} cannot start again: {}", settings.target, error.what()));
    report.interrupted = true;
  }
  status.reset();

  report.selected = audit->lanes().empty() ? inventory.total : runs_so_far();
  for (const Verdict verdict : {Verdict::pass, Verdict::inconclusive, Verdict::unsupported})
    report.unlisted[static_cast<std::size_t>(verdict)] = audit->verdicts[static_cast<std::size_t>(verdict)];
  account_for_ops(*audit, inventory, settings, coverage);
  list_with_specs(findings, settings, report);
  return publish(std::move(report), settings);
}

}  // namespace gradcheck
