#include <fmt/ranges.h>

#include "checkers/diagnosis/symptom.h"
#include "tool/report/escape.h"
#include "tool/report/faults.h"
#include "tool/report/report.h"

namespace gradcheck {
namespace {

std::string annotation(std::string_view level, const std::string& file, int line, const std::string& title,
                       const std::string& message) {
  const std::string path = linkable(file);
  const std::string place =
      path.empty() ? "" : fmt::format("file={},line={},", escape_annotation(path, true), std::max(line, 1));
  return fmt::format("::{} {}title={}::{}\n", level, place, escape_annotation(printable(title), true),
                     escape_annotation(message, false));
}

/// The most urgent first.
enum class Urgency { silently_wrong, unsafe, bad_input, loud, no_failure };

Urgency urgency_of(const Outcome& outcome) {
  if (outcome.findings.empty()) return Urgency::no_failure;
  const FindingKind kind = outcome.findings[0].kind;
  if (costs_a_worker(kind) || kind == FindingKind::accepted_bad_index) return Urgency::unsafe;
  return is_loud(kind) ? Urgency::loud : Urgency::silently_wrong;
}

}  // namespace

std::string render_annotations(const Report& report) {
  // A second error in one file comes after all else.
  std::multimap<std::pair<bool, Urgency>, std::string> errors;
  std::set<std::string> bad_files;
  for (const InputError& error : report.errors) {
    errors.emplace(std::pair(!bad_files.insert(error.file).second, Urgency::bad_input),
                   annotation("error", error.file, error.line, "gradcheck: bad input", error.located()));
  }
  const std::map<const Row*, Index> causes = representatives(report);
  std::string warnings;
  for (const Row& row : report.rows) {
    if (!causes.contains(&row)) continue;
    const Outcome& outcome = row.outcome;
    for (const Place& place : lines_to_mark(outcome)) {
      const std::string line = annotation(
          report.is_red(row) ? "error" : "warning", place.file, place.line,
          fmt::format("gradcheck: {}: {}", name_of(outcome.verdict), outcome.name),
          printable(headline(row)) + "\n" + details(report, row) + count_of_others(causes.at(&row) - 1));
      if (report.is_red(row)) {
        errors.emplace(std::pair(false, urgency_of(outcome)), line);
      } else {
        warnings += line;
      }
    }
  }
  std::string out;
  for (const auto& error : errors) out += error.second;
  constexpr std::size_t shown = 10;  // By GitHub, for one step.
  if (errors.size() > shown) {
    out += annotation("notice", "", 0, "gradcheck",
                      fmt::format("{} more errors are in the log; GitHub shows the first {}",
                                  errors.size() - shown, shown));
  }
  out += warnings;
  if (const std::vector<std::string> reasons = unlisted_reasons(report); !reasons.empty())
    out += annotation(report.strict ? "error" : "notice", "", 0, "gradcheck: cases with no verdict",
                      fmt::format("{}", fmt::join(reasons, "\n")));
  if (report.exit_code() == 3) out += annotation("error", "", 0, "gradcheck", "nothing was verified");
  return out + totals(report) + "\n";
}

std::string render_step_summary(const Report& report) {
  constexpr int most = 200;  // GitHub drops a summary of over 1 MiB.
  std::string table;
  int count = 0;
  const auto add = [&](std::string_view result, const std::string& name, const std::string& text) {
    if (++count <= most)
      table += fmt::format("| {} | {} | {} |\n", result, escape_markdown(name.substr(0, 200)),
                           escape_markdown(text.substr(0, 400)));
  };
  for (const InputError& error : report.errors) add("error", error.file, error.located());
  for (const auto& [row, cases] : representatives(report))
    add(name_of(row->outcome.verdict),
        row->outcome.name + (cases > 1 ? fmt::format(" and {} more", cases - 1) : ""), headline(*row));
  for (const auto& [key, reason] : report.unlisted.reasons)
    add(name_of(key.first), fmt::format("{} cases", reason.count), reason.example);
  std::string out =
      fmt::format("### gradcheck on {}\n\n{}\n\n",
                  escape_markdown(report.target_name + " " + report.target_version), totals(report));
  if (count > 0) out += "| result | case | what |\n|---|---|---|\n" + table + "\n";
  return count > most ? out + fmt::format("{} more are in the log.\n\n", count - most) : out;
}

}  // namespace gradcheck
