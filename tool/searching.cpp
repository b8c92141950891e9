#include "tool/searching.h"

#include <fmt/ranges.h>

#include "checkers/case/case_writer.h"
#include "checkers/case/family/case_family.h"
#include "tool/destinations.h"
#include "tool/publish.h"
#include "tool/report/baseline.h"
#include "tool/report/escape.h"
#include "tool/terminal.h"

namespace gradcheck {
namespace {

/// A graph that grew from a catalogue op goes with any of its nodes.
bool is_about(const Spec& spec, const std::set<std::string>& ops) try {
  const Json json = spec.json();
  const Json* const graph = json.find("graph");
  return std::ranges::any_of(graph != nullptr ? graph->array("graph") : Json::Array{json},
                             [&](const Json& node) { return ops.contains(node.at("op").text("op")); });
} catch (const InputError&) {
  return true;  // Reading it will report what is wrong.
}

std::vector<Spec> earlier_findings(const SearchPlan& plan, const Baseline& baseline, const Settings& settings,
                                   Report& report) {
  std::error_code missing;
  SpecList stored = std::filesystem::exists(settings.findings, missing)
                        ? load_protected_specs({settings.findings}, settings)
                        : SpecList();
  report.errors.insert(report.errors.end(), stored.errors.begin(), stored.errors.end());
  for (const auto& [name, failure] : baseline.failures) {
    if (!failure.spec.empty() && std::ranges::count(stored.specs, name, &Spec::name) == 0)
      stored.specs.push_back({name, std::make_shared<const std::string>(), parse_json(failure.spec)});
  }
  std::erase_if(stored.specs, [&](const Spec& spec) {
    const bool is_replayed_anyway = settings.command == "fuzz" && !spec.file->empty();
    return is_family(spec) || !(is_replayed_anyway || is_about(spec, plan.ops));
  });
  return std::move(stored.specs);
}

/// Those that still fail join the findings, so that this run adds only new ones. A known failure that is gone
/// gets a row, since only its own spec can show that it was mended.
void replay(const SearchPlan& plan, const Settings& settings, Targets& targets, Findings& findings,
            Report& report) {
  const Baseline baseline = read_baseline(settings.baseline);
  const std::vector<Spec> stored = earlier_findings(plan, baseline, settings, report);
  ReadOptions reading = targets.read_options();
  reading.dtype.reset();
  CheckOptions options = settings.options;
  options.ways = {};  // A finding names the way that it needs.
  options.looks_further = false;
  std::vector<std::optional<Failing>> results(stored.size());
  std::mutex mutex;
  run_for(report, settings, [&] {
    targets.for_each_case(std::ssize(results), [&](Index k) {
      try {
        Case read = read_case(stored[k], reading);
        Outcome outcome = check(read, targets.mine(), options);
        results[k] = Failing{std::move(read), std::move(outcome)};
      } catch (const InputError& error) {
        const std::lock_guard lock(mutex);
        report.errors.push_back(error);
      }
    });
  });
  for (std::optional<Failing>& result : results) {
    if (!result) continue;
    const bool is_known = baseline.failures.contains(result->outcome.name);
    if (result->outcome.verdict == Verdict::fail || !is_known) report.unlisted.enter(result->outcome);
    if (result->outcome.verdict == Verdict::fail) {
      findings.add_stored(std::move(*result));
    } else if (is_known) {
      report.rows.push_back({std::move(result->outcome), INT32_MAX});
    }
  }
}

/// A finding's position is its rank, so that merged shards list the worst first too.
void list_findings(Findings& findings, const Settings& settings, Report& report) {
  std::list<Findings::Entry>& entries = findings.entries();
  entries.sort([](const Findings::Entry& a, const Findings::Entry& b) {
    return a.failing.outcome.name < b.failing.outcome.name;
  });
  Settings plain = settings;
  plain.options.ways = {};
  for (Findings::Entry& entry : entries) {
    Outcome& outcome = entry.failing.outcome;
    const std::string path = outcome.file.starts_with('-') ? "./" + outcome.file : outcome.file;
    outcome.rerun = fmt::format("gradcheck check {}{}", shell_word(path), flags_for_rerun(plain));
    outcome.is_cut_short = !entry.is_confirmed;
    if (!entry.is_new) outcome.notes.emplace_back("an earlier run found this");
    if (!entry.is_smallest) outcome.notes.emplace_back("shrinking was cut short; `gradcheck shrink` goes on");
    report.unlisted.take_out(outcome);
    Row& row = report.rows.emplace_back(Row{
        .outcome = std::move(outcome), .position = entry.cause.rank(), .largest_error = entry.largest_error});
    if (report.coverage || !settings.baseline.empty())
      row.spec = spec_text(parse_json(write_spec(entry.failing.failed)));
  }
}

}  // namespace

Skipped skipped_classes(const Settings& settings) {
  Skipped skipped;
  for (std::string name : settings.skip) {
    std::ranges::replace(name, '-', '_');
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

void search(const SearchPlan& plan, const Settings& settings, Targets& targets, Report& report) {
  const Clock::time_point began = Clock::now();
  const bool is_audit = report.coverage.has_value();
  Findings findings(settings.findings);
  replay(plan, settings, targets, findings, report);
  StatusLine status(is_audit ? StatusLine::Elsewhere::logs : StatusLine::Elsewhere::is_silent);
  const auto show = [&](Index cases) {
    status.update([&] {
      return fmt::format("{:.0f} s, {} cases, {} distinct findings", Seconds(Clock::now() - began).count(),
                         cases, findings.size());
    });
  };
  Search loop(plan.sources, findings,
              {settings.options, settings.runs.value_or(INT64_MAX),
               settings.time || !settings.runs ? plan.deadline() : Clock::time_point::max(),
               skipped_classes(settings), [&]() -> Target& { return targets.mine(); }, show, is_audit});
  if (!report.interrupted) run_for(report, settings, [&] { loop.run(); });
  report.unlisted.add(loop.ledger);
  list_findings(findings, settings, report);
  report.selected = report.ledger().total();
}

}  // namespace gradcheck
