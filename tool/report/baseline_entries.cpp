#include "tool/report/baseline_entries.h"

#include <fmt/ranges.h>

namespace gradcheck {
namespace {

/// Whether a choice of a sweep, `path=`, starts here.
bool starts_a_choice(std::string_view text) {
  const std::size_t end = text.find_first_of(",=[]");
  return end != 0 && end != std::string_view::npos && text[end] == '=';
}

/// `name[a=1,b=2]` for `name[b=2,a=1]`: a sweep names its choices in the order of its keys.
std::string with_sorted_choices(std::string_view name) {
  std::size_t open = name.find('[');
  for (std::size_t later = open; later != std::string_view::npos; later = name.find('[', later + 1)) {
    if (starts_a_choice(name.substr(later + 1))) open = later;
  }
  if (open == std::string_view::npos || !name.ends_with(']')) return std::string(name);
  std::vector<std::string_view> choices;
  for (std::size_t start = open + 1, at = start; at < name.size(); ++at) {
    if (at + 1 < name.size() && (name[at] != ',' || !starts_a_choice(name.substr(at + 1)))) continue;
    choices.push_back(name.substr(start, at - start));
    start = at + 1;
  }
  std::ranges::sort(choices);
  return fmt::format("{}[{}]", name.substr(0, open), fmt::join(choices, ","));
}

/// From the baseline's folder, so that it is the same from any working folder and in any checkout.
std::string path_from(const Baseline& baseline, const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code unknown;
  const auto whole = [&](const fs::path& any) { return fs::weakly_canonical(fs::absolute(any), unknown); };
  return path.empty() || path == "-" ? "" : whole(path).lexically_relative(whole(baseline.folder)).string();
}

bool is_listed(const Baseline& baseline, const std::string& name) {
  return baseline.failures.contains(name) || baseline.verified.contains(name);
}

bool lacks_detail(const Baseline& baseline, const std::string& name) {
  const auto failure = baseline.failures.find(name);
  return failure != baseline.failures.end() && failure->second.faults.empty();
}

/// A finding whose entry has no spec cannot be replayed under that entry's name, so it goes by op and kind.
std::optional<std::string> entry_without_spec(const Baseline& baseline, const Outcome& found) {
  const auto is_empty = [](const std::string& name) { return name.find("-empty-") != std::string::npos; };
  for (const auto& [name, failure] : baseline.failures) {
    if (failure.spec.empty() && failure.faults.empty() && name.starts_with(found.op + "/") &&
        failure.kinds.contains(std::string(name_of(found.findings[0].kind))) &&
        (is_empty(name) == is_empty(found.name) || !found.bad_index.empty()))
      return name;
  }
  return std::nullopt;
}

/// One of the cases that share a name keeps it, and the others are told apart by their file and their order.
void part_namesakes(const Baseline& baseline, const std::string& name,
                    const std::vector<EntryName*>& namesakes) {
  std::map<std::string, int> in_file;
  std::vector<EntryName*> unlisted;
  for (EntryName* const entry : namesakes) {
    const int number = ++in_file[entry->file];
    entry->own = entry->held = fmt::format("{} ({}#{})", name, entry->file, number);
    if (!is_listed(baseline, entry->own)) unlisted.push_back(entry);
  }
  if (unlisted.empty()) return;
  const auto home = baseline.files.find(name);
  const auto keeper = home == baseline.files.end()
                          ? unlisted.end()
                          : std::ranges::find(unlisted, home->second, &EntryName::file);
  EntryName& kept = **(keeper == unlisted.end() ? unlisted.begin() : keeper);
  kept.own = kept.held = name;
  for (EntryName* const entry : unlisted) {
    if (lacks_detail(baseline, name)) entry->held = name;
  }
}

}  // namespace

std::vector<EntryName> entry_names(const Baseline& baseline, const Report& report) {
  std::set<std::string_view> in_the_run;
  for (const Row& row : report.rows) in_the_run.insert(row.outcome.name);
  std::map<std::string, std::string> unclaimed;
  const auto offer = [&](const std::string& name) {
    if (!in_the_run.contains(name)) unclaimed.emplace(with_sorted_choices(name), name);
  };
  for (const auto& failure : baseline.failures) offer(failure.first);
  for (const std::string& name : baseline.verified) offer(name);

  std::vector<EntryName> names(report.rows.size());
  std::map<std::string, std::string> paths;
  std::map<std::string, std::vector<EntryName*>> by_name;
  for (std::size_t k = 0; k < names.size(); ++k) {
    const Outcome& outcome = report.rows[k].outcome;
    const auto [path, is_new] = paths.try_emplace(outcome.file);
    if (is_new && report.rows[k].spec.empty()) path->second = path_from(baseline, outcome.file);
    names[k].file = path->second;
    const auto found = is_listed(baseline, outcome.name) ? unclaimed.end()
                                                         : unclaimed.find(with_sorted_choices(outcome.name));
    by_name[found != unclaimed.end() ? found->second : outcome.name].push_back(&names[k]);
  }
  for (const auto& [name, namesakes] : by_name) part_namesakes(baseline, name, namesakes);
  for (std::size_t k = 0; k < names.size(); ++k) {
    const Row& row = report.rows[k];
    if (!row.spec.empty() && !row.outcome.findings.empty() && !is_listed(baseline, names[k].held))
      names[k].held = entry_without_spec(baseline, row.outcome).value_or(names[k].held);
  }
  return names;
}

std::vector<std::string> entries_gone(const Baseline& baseline, const Report& report,
                                      const std::vector<EntryName>& names) {
  if (!report.is_whole || report.shard || report.interrupted || !report.errors.empty()) return {};
  std::set<std::string_view> present;
  for (const EntryName& name : names) present.insert(name.held);
  std::vector<std::string> given;
  for (const std::string& path : report.paths) given.push_back(path_from(baseline, path));
  std::vector<std::string> gone;
  for (const auto& [name, file] : baseline.files) {
    const auto holds_it = [&file = file](const std::string& path) {
      const std::filesystem::path inside = std::filesystem::path(file).lexically_relative(path);
      return !path.empty() && !inside.empty() && *inside.begin() != "..";
    };
    // A family's member is only left out by a lower --runs.
    const std::size_t open = name.rfind('[');
    const bool is_member = open != std::string::npos &&
                           name.find_first_not_of("0123456789", open + 1) == name.find(']', open) &&
                           present.contains(name.substr(0, open) + "[0]");
    if (baseline.verified.contains(name) && !present.contains(name) && !is_member &&
        std::ranges::any_of(given, holds_it))
      gone.push_back(name);
  }
  return gone;
}

}  // namespace gradcheck
