#include "ops/parallel.h"
#include "tool/audit/inventory.h"
#include "tool/commands/commands.h"
#include "tool/publish.h"
#include "tool/searching.h"

namespace gradcheck {
namespace {

constexpr Seconds default_audit_time(600);
/// Of the time, for finding out which of the functions that no suite has are differentiable.
constexpr double share_for_probing = 0.05;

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

void account_for_ops(const Inventory& inventory, const Settings& settings, Coverage& coverage) {
  std::map<Way, Coverage::Names> by_way;
  for (const std::string& op : inventory.absent)
    coverage.unverified[inventory.functions.at(op)] = "the target lacks it";
  for (const OpCases& cases : inventory.ops) {
    const auto counted = inventory.functions.find(cases.op());
    if (counted == inventory.functions.end()) continue;
    const std::string& function = counted->second;
    for (const Way way : cases.ways_run) by_way[way].insert(function);
    const std::string name = pair_name(function, cases.format());
    if (cases.is_verified()) {
      coverage.verified.insert(name);
    } else if (cases.offers(Task::plain_cases)) {
      coverage.unreached.insert(name);
    } else {
      coverage.unverified[name] =
          cases.format() && cases.lacks_gradient() ? Coverage::no_gradient : cases.setback;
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

  const bool is_timed = settings.time || !settings.runs;
  const Seconds time(settings.time.value_or(default_audit_time.count()));
  const Seconds for_probing = inventory.others.empty() ? Seconds() : share_for_probing * time;
  SearchPlan plan{
      {}, inventory.absent, [&] { return from_now(time - for_probing - (Clock::now() - began)); }};
  for (OpCases& cases : inventory.ops) {
    plan.sources.push_back(&cases);
    plan.ops.insert(cases.op().substr(0, cases.op().find('+')));
  }
  search(plan, settings, targets, report);
  if (!report.interrupted) {
    run_for(report, settings, [&] {
      probe_others(inventory, targets, is_timed ? from_now(for_probing) : Clock::time_point::max(), coverage);
    });
  }
  if (inventory.ops.empty()) report.selected = inventory.total;
  account_for_ops(inventory, settings, coverage);
  return publish(std::move(report), settings);
}

}  // namespace gradcheck
