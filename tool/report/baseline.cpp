#include "tool/report/baseline.h"

#include <fcntl.h>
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
};

std::map<std::string, Standing> standings_of(const Report& report) {
  std::map<std::string, Standing> standings;
  for (const Row& row : report.rows) {
    Standing& standing = standings[row.outcome.name];
    standing.all_pass = standing.all_pass && row.outcome.verdict == Verdict::pass;
    for (const Finding& finding : row.outcome.findings) standing.kinds.emplace(name_of(finding.kind));
  }
  return standings;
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
    entry.allow_only({"name", "kinds", "reason"}, "failures");
    Failure failure;
    for (const Json& kind : entry.at("kinds", "failures").array("failures.kinds"))
      failure.kinds.emplace(name_of(enum_in<FindingKind>(kind, finding_kind_names, "failures.kinds")));
    if (const Json* reason = entry.find("reason")) failure.reason = reason->text("failures.reason");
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
    failure_lines.push_back(fmt::format(R"({{"name": {}, "kinds": {}, "reason": {}}})", dump_compact(name),
                                        dump_compact(failure.kinds), dump_compact(failure.reason)));
  }
  std::vector<std::string> verified_lines(verified.size());
  std::ranges::transform(verified, verified_lines.begin(),
                         [](const std::string& name) { return dump_compact(name); });
  return fmt::format("{{\n  \"schema\": {},\n  \"failures\": {},\n  \"verified\": {}\n}}\n", baseline_schema,
                     one_a_line(failure_lines), one_a_line(verified_lines));
}

void Baseline::compare(Report& report) const {
  const std::map<std::string, Standing> standings = standings_of(report);
  report.has_baseline = true;
  for (Row& row : report.rows) {
    const Outcome& outcome = row.outcome;
    const std::set<std::string>& kinds = standings.at(outcome.name).kinds;
    const auto known = failures.find(outcome.name);
    row.change = Change::none;
    row.baseline_reason = known != failures.end() ? known->second.reason : "";
    if (outcome.verdict == Verdict::fail) {
      row.change = known == failures.end()
                       ? Change::new_failure
                       : (known->second.kinds == kinds ? Change::known : Change::changed_kind);
    } else if (known != failures.end() && kinds.empty()) {
      row.change = Change::fixed;
    } else if (outcome.verdict != Verdict::pass && verified.contains(outcome.name)) {
      row.change = Change::unverified;
    }
  }
}

void Baseline::update(const Report& report, bool prune) {
  const std::map<std::string, Standing> standings = standings_of(report);
  if (prune) {
    std::erase_if(failures, [&](const auto& entry) { return !standings.contains(entry.first); });
    verified.clear();
  }
  for (const auto& [name, standing] : standings) {
    verified.erase(name);
    if (standing.all_pass) verified.insert(name);
    if (standing.kinds.empty()) {
      failures.erase(name);
    } else {
      failures[name].kinds = standing.kinds;
    }
  }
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
