#include "tool/searching.h"

#include <fmt/ranges.h>

#include "checkers/case/family/case_family.h"
#include "tool/destinations.h"
#include "tool/report/escape.h"

namespace gradcheck {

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

std::vector<Spec> stored_specs(const Settings& settings, Report& report) {
  std::error_code missing;
  if (!std::filesystem::exists(settings.findings, missing)) return {};
  SpecList stored = load_protected_specs({settings.findings}, settings);
  report.errors.insert(report.errors.end(), stored.errors.begin(), stored.errors.end());
  std::erase_if(stored.specs, is_family);  // A finding has numbers.
  return std::move(stored.specs);
}

std::vector<Outcome> replay(const std::vector<Spec>& stored, const Settings& settings, Targets& targets,
                            Findings& findings, Report& report) {
  ReadOptions reading = targets.read_options();
  reading.dtype.reset();
  CheckOptions options = settings.options;
  options.ways = {};  // A finding names the way that it needs.
  std::vector<std::optional<Failing>> results(stored.size());
  std::mutex mutex;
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
  std::vector<Outcome> others;
  for (std::optional<Failing>& result : results) {
    if (!result) continue;
    if (result->outcome.verdict == Verdict::fail) {
      findings.add_stored(std::move(*result));
    } else {
      others.push_back(std::move(result->outcome));
    }
  }
  return others;
}

void list_findings(Findings& findings, const Settings& settings, Report& report) {
  std::list<Findings::Entry>& entries = findings.entries();
  const auto order = [](const Findings::Entry& entry) {
    return std::pair(entry.cause.rank(), entry.failing.outcome.name);
  };
  entries.sort([&](const Findings::Entry& a, const Findings::Entry& b) { return order(a) < order(b); });
  Settings plain = settings;
  plain.options.ways = {};
  for (Findings::Entry& entry : entries) {
    Outcome& outcome = entry.failing.outcome;
    outcome.rerun = fmt::format("gradcheck check {}{}", shell_word(outcome.file), flags_for_rerun(plain));
    if (!entry.is_new) outcome.notes.emplace_back("an earlier run found this");
    if (!entry.is_smallest) outcome.notes.emplace_back("shrinking was cut short; `gradcheck shrink` goes on");
    if (!entry.is_confirmed) outcome.notes.emplace_back("a fresh worker did not get to confirm this");
    report.rows.push_back({std::move(outcome), std::ssize(report.rows)});
  }
}

}  // namespace gradcheck
