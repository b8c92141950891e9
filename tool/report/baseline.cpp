#include "tool/report/baseline.h"

#include <fcntl.h>
#include <sys/file.h>

#include "checkers/diagnosis/symptom.h"
#include "checkers/io/descriptor.h"
#include "checkers/io/files.h"
#include "checkers/io/json_writer.h"
#include "tool/report/baseline_entries.h"
#include "tool/report/versioned.h"

namespace gradcheck {
namespace {

/// An error moves by less than this factor between seeds, compilers and machines.
constexpr double noise_in_an_error = 4;

std::vector<Baseline::Fault> faults_of(const Row& row) {
  std::vector<Baseline::Fault> faults;
  for (const Finding& finding : row.outcome.findings) {
    std::optional<double> error = error_in(finding);
    if (error) error = std::stod(fmt::format("{:.2g}", std::max({*error, row.largest_error, 1e-300})));
    faults.push_back({finding.kind, finding.input, finding.way, finding.order, error});
  }
  return faults;
}

std::set<std::string> kinds_of(const Outcome& outcome) {
  std::set<std::string> kinds;
  for (const Finding& finding : outcome.findings) {
    if (!finding.is_further) kinds.emplace(name_of(finding.kind));
  }
  return kinds;
}

/// How a failure goes beyond the one that was accepted; empty if it does not.
std::string excess_over(const Baseline::Failure& accepted, const Row& row) {
  if (accepted.faults.empty())
    return std::ranges::includes(accepted.kinds, kinds_of(row.outcome))
               ? ""
               : "it accepts another kind of failure";
  if (accepted.op != row.outcome.op) return "it accepts a failure of " + accepted.op;
  for (const Baseline::Fault& fault : faults_of(row)) {
    const auto known = std::ranges::find_if(accepted.faults, [&](const Baseline::Fault& other) {
      return std::tie(fault.kind, fault.input, fault.way, fault.order) ==
             std::tie(other.kind, other.input, other.way, other.order);
    });
    const std::string what =
        fmt::format("{}{}{}{}", name_of(fault.kind), fault.input.empty() ? "" : " of " + fault.input,
                    fault.way ? fmt::format(" under {}", name_of(*fault.way)) : "",
                    fault.order > 1 ? " at second order" : "");
    if (known == accepted.faults.end()) return "it accepts no " + what;
    if (known->error && fault.error.value_or(1) > noise_in_an_error * *known->error)
      return fmt::format("it accepts an error of {} for the {}, which is now {}", *known->error, what,
                         fault.error.value_or(1));
  }
  return "";
}

Row row_that_did_not_run(const std::string& name, std::string reason, Change change) {
  Row row{.outcome = {}, .position = INT32_MAX, .change = change, .has_run = false};
  row.outcome.name = name;
  row.outcome.verdict = Verdict::inconclusive;
  row.outcome.reason = std::move(reason);
  return row;
}

/// Gives a row to each op that the baseline has verified and the audit could not, unless a failure says why.
void list_lost_ops(const Baseline& baseline, Report& report) {
  for (const auto& op : report.coverage->unverified) {
    const auto accounts_for_it = [&](const Row& row) {
      return row.outcome.op == op.first &&
             (row.outcome.name == op.first || row.outcome.verdict == Verdict::fail);
    };
    if (!baseline.verified.contains(op.first) || std::ranges::any_of(report.rows, accounts_for_it)) continue;
    report.rows.emplace_back(row_that_did_not_run(op.first, op.second, Change::unverified)).outcome.op =
        op.first;
  }
}

Baseline::Fault read_fault(const Json& json) {
  const std::string key = "failures.faults";
  json.allow_only({"kind", "input", "way", "order", "error"}, key);
  Baseline::Fault fault{enum_in<FindingKind>(json.at("kind", key), finding_kind_names, key), "", {}, 1, {}};
  if (const Json* input = json.given("input")) fault.input = input->text(key);
  if (const Json* way = json.given("way")) fault.way = enum_in<Way>(*way, way_names, key);
  if (const Json* order = json.given("order")) fault.order = order->integer(key) > 1 ? 2 : 1;
  if (const Json* error = json.given("error")) fault.error = error->number(key);
  return fault;
}

JsonOut json_faults(const std::vector<Baseline::Fault>& faults) {
  JsonOut list;
  for (const Baseline::Fault& fault : faults) {
    JsonOut& json = list.emplace_back(JsonOut{{"kind", name_of(fault.kind)}});
    if (!fault.input.empty()) json["input"] = fault.input;
    if (fault.way) json["way"] = name_of(*fault.way);
    if (fault.order > 1) json["order"] = fault.order;
    if (fault.error) json["error"] = json_number(*fault.error);
  }
  return list;
}

std::string one_a_line(const std::vector<std::string>& items) {
  std::string out = "[";
  for (const std::string& item : items) out += (&item == items.data() ? "\n    " : ",\n    ") + item;
  return out + (items.empty() ? "]" : "\n  ]");
}

}  // namespace

Baseline Baseline::parse(std::string bytes) {
  const Json json = parse_versioned(std::move(bytes), "baseline", baseline_schema);
  json.allow_only({"schema", "failures", "verified", "files"}, "");
  Baseline baseline;
  for (const Json& entry : json.at("failures").array("failures")) {
    entry.allow_only({"name", "kinds", "reason", "spec", "op", "faults"}, "failures");
    Failure failure;
    for (const Json& kind : entry.at("kinds", "failures").array("failures.kinds"))
      failure.kinds.emplace(name_of(enum_in<FindingKind>(kind, finding_kind_names, "failures.kinds")));
    if (const Json* reason = entry.find("reason")) failure.reason = reason->text("failures.reason");
    if (const Json* spec = entry.find("spec")) failure.spec = spec_text(*spec);
    if (const Json* faults = entry.given("faults")) {
      failure.op = entry.at("op", "failures").text("failures.op");
      std::ranges::transform(faults->array("failures.faults"), std::back_inserter(failure.faults),
                             read_fault);
    }
    const std::string& name = entry.at("name", "failures").text("failures.name");
    if (!baseline.failures.emplace(name, std::move(failure)).second)
      entry.fail("failures", fmt::format("'{}' is listed twice", name));
  }
  if (const Json* verified = json.find("verified")) {
    for (const Json& name : verified->array("verified")) baseline.verified.insert(name.text("verified"));
  }
  if (const Json* files = json.find("files")) {
    for (const auto& [file, names] : files->object("files")) {
      for (const Json& name : names.array("files")) baseline.files[name.text("files")] = file;
    }
  }
  return baseline;
}

std::string Baseline::render() const {
  std::vector<std::string> failure_lines;
  for (const auto& [name, failure] : failures) {
    const std::string detail = failure.faults.empty()
                                   ? ""
                                   : fmt::format(R"(, "op": {}, "faults": {})", dump_compact(failure.op),
                                                 dump_compact(json_faults(failure.faults)));
    failure_lines.push_back(fmt::format(
        R"({{"name": {}, "kinds": {}, "reason": {}{}{}}})", dump_compact(name), dump_compact(failure.kinds),
        dump_compact(failure.reason), detail, failure.spec.empty() ? "" : R"(, "spec": )" + failure.spec));
  }
  std::vector<std::string> verified_lines(verified.size());
  std::ranges::transform(verified, verified_lines.begin(),
                         [](const std::string& name) { return dump_compact(name); });
  std::map<std::string, std::vector<std::string>> by_file;
  for (const auto& [name, file] : files) by_file[file].push_back(dump_compact(name));
  std::string homes;
  for (const auto& [file, names] : by_file)
    homes += fmt::format("{}{}: {}", homes.empty() ? ",\n  \"files\": {" : ", ", dump_compact(file),
                         one_a_line(names));
  return fmt::format("{{\n  \"schema\": {},\n  \"failures\": {},\n  \"verified\": {}{}\n}}\n",
                     baseline_schema, one_a_line(failure_lines), one_a_line(verified_lines),
                     homes.empty() ? "" : homes + "}");
}

void Baseline::compare(Report& report) const {
  std::erase_if(report.rows,
                [](const Row& row) { return !row.has_run; });  // An earlier comparison added them.
  const std::vector<EntryName> names = entry_names(*this, report);
  std::set<std::string_view> not_passing;
  for (std::size_t k = 0; k < names.size(); ++k) {
    if (report.rows[k].outcome.verdict != Verdict::pass) not_passing.insert(names[k].held);
  }
  report.has_baseline = true;
  for (std::size_t k = 0; k < names.size(); ++k) {
    Row& row = report.rows[k];
    const Verdict verdict = row.outcome.verdict;
    const auto known = failures.find(names[k].held);
    const bool is_known = known != failures.end();
    row.change = Change::none;
    row.baseline_reason = is_known ? known->second.reason : "";
    row.difference = is_known && verdict == Verdict::fail ? excess_over(known->second, row) : "";
    if (verdict == Verdict::fail) {
      row.change =
          !is_known ? Change::new_failure : (row.difference.empty() ? Change::known : Change::changed);
    } else if (is_known && !not_passing.contains(names[k].held)) {
      row.change = Change::fixed;
    } else if (verdict != Verdict::pass && verified.contains(names[k].held)) {
      row.change = Change::unverified;
    }
  }
  for (const std::string& name : entries_gone(*this, report, names)) {
    report.rows
        .emplace_back(row_that_did_not_run(
            name, "if that is meant, run with --update-baseline --prune-baseline", Change::gone))
        .outcome.file = (folder / files.at(name)).lexically_normal().string();
  }
  if (report.coverage) list_lost_ops(*this, report);
}

void Baseline::update(const Report& report, bool prune) {
  const std::vector<EntryName> names = entry_names(*this, report);
  const std::map<std::string, Failure> before = failures;
  std::set<std::string_view> owned;
  for (std::size_t k = 0; k < names.size(); ++k) {
    if (report.rows[k].has_run) owned.insert(names[k].own);
  }
  if (prune) {
    std::erase_if(failures, [&](const auto& entry) { return !owned.contains(entry.first); });
    verified.clear();
  }
  for (std::size_t k = 0; k < names.size(); ++k) {
    const Row& row = report.rows[k];
    const auto& [name, held, file] = names[k];
    if (!row.has_run || (row.outcome.is_cut_short && report.interrupted)) continue;
    if (!owned.contains(held)) failures.erase(held);
    if (!file.empty() && !report.paths.empty()) files[name] = file;
    verified.erase(name);
    // A case that could not be checked has not been shown to be fixed.
    if (row.outcome.verdict == Verdict::pass) {
      verified.insert(name);
      failures.erase(name);
    } else if (row.outcome.verdict == Verdict::fail) {
      const Failure old = before.contains(held) ? before.at(held) : Failure();
      failures[name] = {kinds_of(row.outcome), old.reason, row.spec.empty() ? old.spec : row.spec,
                        row.outcome.op, faults_of(row)};
    }
  }
  std::erase_if(files, [&](const auto& entry) {
    return !verified.contains(entry.first) && !failures.contains(entry.first);
  });
  if (!report.coverage) return;
  verified.insert(report.coverage->verified.begin(), report.coverage->verified.end());
  for (const auto& op : report.coverage->unverified) verified.erase(op.first);
}

Baseline read_baseline(const std::string& path) try {
  std::error_code missing;
  Baseline baseline =
      std::filesystem::is_regular_file(path, missing) ? Baseline::parse(read_file(path)) : Baseline();
  baseline.folder /= std::filesystem::path(path).parent_path();
  return baseline;
} catch (const InputError& error) {
  throw error.in_file(path);
}

void update_baseline_file(const std::string& path, const Report& report, bool prune) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  // The file is replaced by a rename, so the lock is on its folder.
  const fs::path folder = fs::weakly_canonical(fs::absolute(path), ignored).parent_path();
  fs::create_directories(folder, ignored);
  const Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock) flock(lock.get(), LOCK_EX);
  Baseline baseline = read_baseline(path);
  baseline.update(report, prune);
  write_file_atomically(path, baseline.render());
}

}  // namespace gradcheck
