#include "tool/report/baseline.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/file.h>

#include <filesystem>

#include "checkers/io/descriptor.h"
#include "checkers/io/files.h"
#include "checkers/io/json_writer.h"
#include "tool/report/versioned.h"

namespace gradcheck {
namespace {

/// Cases that share a name share an entry.
struct Standing {
  std::set<std::string> kinds;
  bool all_pass = true;
  std::string spec;
};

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

/// For each row, the name that the baseline has it under, or else its own.
std::vector<std::string> entry_names(const Baseline& baseline, const Report& report) {
  std::set<std::string_view> in_the_run;
  for (const Row& row : report.rows) in_the_run.insert(row.outcome.name);
  std::map<std::string, std::string> unclaimed;
  const auto offer = [&](const std::string& name) {
    if (!in_the_run.contains(name)) unclaimed.emplace(with_sorted_choices(name), name);
  };
  for (const auto& failure : baseline.failures) offer(failure.first);
  for (const std::string& name : baseline.verified) offer(name);
  std::vector<std::string> names;
  for (const Row& row : report.rows) {
    const std::string& name = row.outcome.name;
    const bool is_listed = baseline.failures.contains(name) || baseline.verified.contains(name);
    const auto found = is_listed ? unclaimed.end() : unclaimed.find(with_sorted_choices(name));
    names.push_back(found != unclaimed.end() ? found->second : name);
  }
  return names;
}

std::map<std::string, Standing> standings_of(const Report& report, const std::vector<std::string>& names) {
  std::map<std::string, Standing> standings;
  for (std::size_t k = 0; k < names.size(); ++k) {
    const Outcome& outcome = report.rows[k].outcome;
    Standing& standing = standings[names[k]];
    standing.all_pass = standing.all_pass && outcome.verdict == Verdict::pass;
    standing.spec = report.rows[k].spec;
    for (const Finding& finding : outcome.findings) standing.kinds.emplace(name_of(finding.kind));
  }
  return standings;
}

/// Gives a row to each op that the baseline has verified and the audit could not, unless a failure says why.
void list_lost_ops(const Baseline& baseline, Report& report) {
  for (const auto& op : report.coverage->unverified) {
    const auto accounts_for_it = [&](const Row& row) {
      return row.outcome.op == op.first &&
             (row.outcome.name == op.first || row.outcome.verdict == Verdict::fail);
    };
    if (!baseline.verified.contains(op.first) || std::ranges::any_of(report.rows, accounts_for_it)) continue;
    Row row{.outcome = {}, .position = INT32_MAX};
    row.outcome.name = row.outcome.op = op.first;
    row.outcome.verdict = Verdict::inconclusive;
    row.outcome.reason = op.second;
    report.rows.push_back(std::move(row));
  }
}

std::string one_a_line(const std::vector<std::string>& items) {
  std::string out = "[";
  for (const std::string& item : items) out += (&item == items.data() ? "\n    " : ",\n    ") + item;
  return out + (items.empty() ? "]" : "\n  ]");
}

}  // namespace

Baseline Baseline::parse(std::string bytes) {
  const Json json = parse_versioned(std::move(bytes), "baseline", baseline_schema);
  json.allow_only({"schema", "failures", "verified"}, "");
  Baseline baseline;
  for (const Json& entry : json.at("failures").array("failures")) {
    entry.allow_only({"name", "kinds", "reason", "spec"}, "failures");
    Failure failure;
    for (const Json& kind : entry.at("kinds", "failures").array("failures.kinds"))
      failure.kinds.emplace(name_of(enum_in<FindingKind>(kind, finding_kind_names, "failures.kinds")));
    if (const Json* reason = entry.find("reason")) failure.reason = reason->text("failures.reason");
    if (const Json* spec = entry.find("spec")) failure.spec = spec_text(*spec);
    const std::string& name = entry.at("name", "failures").text("failures.name");
    if (!baseline.failures.emplace(name, std::move(failure)).second)
      entry.fail("failures", fmt::format("'{}' is listed twice", name));
  }
  if (const Json* verified = json.find("verified")) {
    for (const Json& name : verified->array("verified")) baseline.verified.insert(name.text("verified"));
  }
  return baseline;
}

std::string Baseline::render() const {
  std::vector<std::string> failure_lines;
  for (const auto& [name, failure] : failures) {
    failure_lines.push_back(fmt::format(R"({{"name": {}, "kinds": {}, "reason": {}{}}})", dump_compact(name),
                                        dump_compact(failure.kinds), dump_compact(failure.reason),
                                        failure.spec.empty() ? "" : R"(, "spec": )" + failure.spec));
  }
  std::vector<std::string> verified_lines(verified.size());
  std::ranges::transform(verified, verified_lines.begin(),
                         [](const std::string& name) { return dump_compact(name); });
  return fmt::format("{{\n  \"schema\": {},\n  \"failures\": {},\n  \"verified\": {}\n}}\n", baseline_schema,
                     one_a_line(failure_lines), one_a_line(verified_lines));
}

void Baseline::compare(Report& report) const {
  if (report.coverage) list_lost_ops(*this, report);
  const std::vector<std::string> names = entry_names(*this, report);
  const std::map<std::string, Standing> standings = standings_of(report, names);
  report.has_baseline = true;
  for (std::size_t k = 0; k < names.size(); ++k) {
    Row& row = report.rows[k];
    const Outcome& outcome = row.outcome;
    const auto& [kinds, all_pass, spec] = standings.at(names[k]);
    const auto known = failures.find(names[k]);
    row.change = Change::none;
    row.baseline_reason = known != failures.end() ? known->second.reason : "";
    if (outcome.verdict == Verdict::fail) {
      row.change = known == failures.end()
                       ? Change::new_failure
                       : (known->second.kinds == kinds ? Change::known : Change::changed_kind);
    } else if (known != failures.end() && all_pass) {
      row.change = Change::fixed;
    } else if (outcome.verdict != Verdict::pass && verified.contains(names[k])) {
      row.change = Change::unverified;
    }
  }
}

void Baseline::update(const Report& report, bool prune) {
  const std::map<std::string, Standing> standings = standings_of(report, entry_names(*this, report));
  if (prune) {
    std::erase_if(failures, [&](const auto& entry) { return !standings.contains(entry.first); });
    verified.clear();
  }
  for (const auto& [name, standing] : standings) {
    verified.erase(name);
    if (standing.all_pass) verified.insert(name);
    // A case that could not be checked has not been shown to be fixed.
    if (standing.all_pass) failures.erase(name);
    if (!standing.kinds.empty()) failures[name].kinds = standing.kinds;
    if (!standing.kinds.empty() && !standing.spec.empty()) failures[name].spec = standing.spec;
  }
  if (!report.coverage) return;
  verified.insert(report.coverage->verified.begin(), report.coverage->verified.end());
  for (const auto& op : report.coverage->unverified) verified.erase(op.first);
}

Baseline read_baseline(const std::string& path) {
  try {
    return Baseline::parse(read_file(path));
  } catch (const InputError& error) {
    throw error.in_file(path);
  }
}

void update_baseline_file(const std::string& path, const Report& report, bool prune) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  // The file is replaced by a rename, so the lock is on its folder.
  const fs::path folder = fs::weakly_canonical(fs::absolute(path), ignored).parent_path();
  fs::create_directories(folder, ignored);
  const Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock) flock(lock.get(), LOCK_EX);
  Baseline baseline = fs::is_regular_file(path, ignored) ? read_baseline(path) : Baseline();
  baseline.update(report, prune);
  write_file_atomically(path, baseline.render());
}

}  // namespace gradcheck
