#include <fmt/format.h>

#include "fuzz/search/source.h"
#include "tool/commands/commands.h"
#include "tool/publish.h"
#include "tool/searching.h"
#include "tool/selection.h"
#include "tool/terminal.h"

namespace gradcheck {
namespace {

std::vector<Source> sources_for(const Settings& settings, const SourceSettings& shared, Targets& targets,
                                Report& report) {
  const TargetInfo& info = targets.info();
  std::vector<Source> sources;
  std::set<const Op*> generated;
  if (!settings.paths.empty()) {
    const Selection selection(settings, targets);
    report.errors = selection.errors;
    std::set<const CaseFamily*> families;
    for (const Job& job : selection.jobs) {
      if (job.family) {
        if (families.insert(job.family.get()).second) sources.emplace_back(job.family, shared, info);
        continue;
      }
      try {
        Case seed = selection.make(job);
        if (seed.is_single_op()) generated.insert(seed.nodes[0].reference);
        // Without its own numbers, such a case has nothing to be checked against.
        if (seed.numeric && !seed.expect.error) sources.emplace_back(std::move(seed), shared, info);
      } catch (const InputError& error) {
        report.errors.push_back(error);
      }
    }
  } else {
    // With a file of the user's, their own ops are what they came for.
    const auto is_users = [&](const Op& op) { return info.is_users_own(op.name()); };
    const bool only_users = settings.ops.empty() && std::ranges::any_of(catalogue(), is_users);
    for (const Op* op : ops_matching(settings.ops.empty() ? std::vector<std::string>{"*"} : settings.ops)) {
      if (!only_users || is_users(*op)) generated.insert(op);
    }
  }
  for (const Op& op : catalogue()) {
    if (generated.contains(&op) && info.ops.contains(op.name())) sources.emplace_back(op, shared, info);
  }
  return sources;
}

}  // namespace

int run_fuzz(const Settings& settings) {
  const SourceSettings shared{settings.options.seed, settings.dtype, skipped_classes(settings)};
  Targets targets(settings);
  Report report;
  report.target_name = targets.info().name;
  report.target_version = targets.info().version;
  std::vector<Source> sources = sources_for(settings, shared, targets, report);
  if (sources.empty()) {
    print_error(
        "there is nothing to fuzz: the target has none of these catalogue ops, and an op of your own needs a "
        "spec as PATH");
    return publish(std::move(report), settings);
  }
  SearchPlan plan{{}, {}, [&] { return from_now(Seconds(settings.time.value_or(60))); }};
  for (Source& source : sources) {
    plan.sources.push_back(&source);
    plan.ops.merge(source.ops());
  }
  search(plan, settings, targets, report);
  for (const Source& source : sources) {
    for (const std::string& doubt : source.doubts) report.notes.push_back(doubt);
  }
  return publish(std::move(report), settings);
}

}  // namespace gradcheck
