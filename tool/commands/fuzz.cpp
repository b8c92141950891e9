#include <fmt/format.h>
#include <fmt/ranges.h>

#include "fuzz/search/campaign.h"
#include "ops/parallel.h"
#include "tool/commands/commands.h"
#include "tool/destinations.h"
#include "tool/publish.h"
#include "tool/report/escape.h"
#include "tool/selection.h"
#include "tool/terminal.h"

namespace gradcheck {
namespace {

Skipped skipped_classes(const Settings& settings) {
  Skipped skipped;
  for (std::string name : settings.skip) {
    std::ranges::replace(name, '-', '_');
    if (name == "bad_indices") name = "bad_index";
    if (name == "graphs" || name == "layouts" || name == "scalars" || name == "extremes") name.pop_back();
    const auto place = [&](const auto& names) { return std::ranges::find(names, name) - names.begin(); };
    if (place(case_classes) < std::ssize(case_classes)) {
      skipped.classes.insert(static_cast<Trait>(place(case_classes)));
    } else if (place(finding_kind_names) < std::ssize(finding_kind_names)) {
      skipped.kinds.insert(static_cast<FindingKind>(place(finding_kind_names)));
    } else if (!way_named(name)) {
      throw InputError(fmt::format("unknown class '{}'; use {}, a way ({}), or a kind of finding", name,
                                   fmt::join(case_classes, ", "), fmt::join(way_names, ", ")),
                       0, "--skip");
    }
  }
  return skipped;
}

std::vector<Source> sources_for(const Settings& settings, const SourceSettings& shared,
                                const Targets& targets, Report& report) {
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

/// The findings of earlier runs that still fail, so that this run adds only new ones.
void load_stored(const Settings& settings, Targets& targets, Findings& findings, Report& report) {
  std::error_code missing;
  if (!std::filesystem::exists(settings.findings, missing)) return;
  const SpecList stored = load_protected_specs({settings.findings}, settings);
  report.errors.insert(report.errors.end(), stored.errors.begin(), stored.errors.end());
  ReadOptions options = targets.read_options();
  options.dtype.reset();
  std::vector<std::optional<Failing>> failures(stored.specs.size());
  std::mutex mutex;
  parallel_for(std::ssize(failures), [&](Index k) {
    if (is_family(stored.specs[k])) return;  // A finding has numbers.
    try {
      Case read = read_case(stored.specs[k], options);
      Outcome outcome = check(read, targets.mine(), settings.options);
      if (outcome.verdict == Verdict::fail) failures[k] = Failing{std::move(read), std::move(outcome)};
    } catch (const InputError& error) {
      const std::lock_guard lock(mutex);
      report.errors.push_back(error);
    }
  });
  for (std::optional<Failing>& failure : failures) {
    if (failure) findings.add_stored(std::move(*failure));
  }
}

void list_findings(Findings& findings, const Settings& settings, Report& report) {
  std::list<Findings::Entry>& entries = findings.entries();
  const auto order = [](const Findings::Entry& entry) {
    return std::pair(entry.cause.rank(), entry.failing.outcome.name);
  };
  entries.sort([&](const Findings::Entry& a, const Findings::Entry& b) { return order(a) < order(b); });
  for (Findings::Entry& entry : entries) {
    Outcome& outcome = entry.failing.outcome;
    outcome.rerun = fmt::format("gradcheck check {}{}", shell_word(outcome.file), flags_for_rerun(settings));
    if (!entry.is_new) outcome.notes.emplace_back("an earlier run found this");
    if (!entry.is_confirmed) outcome.notes.emplace_back("a fresh worker did not get to confirm this");
    report.rows.push_back({std::move(outcome), std::ssize(report.rows)});
  }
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
  Findings findings(settings.findings);
  load_stored(settings, targets, findings, report);

  const Clock::time_point began = Clock::now();
  Campaign::Settings plan{settings.options, settings.runs.value_or(INT64_MAX), Clock::time_point::max(),
                          shared.skipped, [&]() -> Target& { return targets.mine(); }};
  if (settings.time || !settings.runs) plan.deadline = from_now(Seconds(settings.time.value_or(60)));
  std::optional<StatusLine> status(std::in_place);
  std::optional<Campaign> campaign;
  const auto runs_so_far = [&] {
    Index total = 0;
    for (const std::atomic<Index>& count : campaign->verdicts) total += count;
    return total;
  };
  plan.on_progress = [&] {
    status->update([&] {
      return fmt::format("{:.0f} s, {} cases, {} distinct findings", Seconds(Clock::now() - began).count(),
                         runs_so_far(), findings.size());
    });
  };
  campaign.emplace(std::move(sources), findings, std::move(plan));
  campaign->run();
  status.reset();
  for (const std::string& doubt : campaign->doubts()) print_error(doubt);

  report.interrupted = stop_signal != 0;
  report.selected = runs_so_far();
  for (const Verdict verdict : {Verdict::pass, Verdict::inconclusive, Verdict::unsupported}) {
    report.unlisted[static_cast<std::size_t>(verdict)] =
        campaign->verdicts[static_cast<std::size_t>(verdict)];
  }
  list_findings(findings, settings, report);
  return publish(std::move(report), settings);
}

}  // namespace gradcheck
