#include "tool/report/escape.h"
#include "tool/report/report.h"

namespace gradcheck {
namespace {

std::string annotation(std::string_view level, const std::string& file, int line, const std::string& title,
                       const std::string& message) {
  const bool has_place = !file.empty() && file != "-";
  const std::string place =
      has_place ? fmt::format("file={},line={},",
                              escape_annotation(file.starts_with("./") ? file.substr(2) : file, true),
                              std::max(line, 1))
                : "";
  return fmt::format("::{} {}title={}::{}\n", level, place, escape_annotation(printable(title), true),
                     escape_annotation(message, false));
}

bool is_worth_a_line(const Report& report, const Row& row) {
  return report.is_red(row) || row.outcome.verdict == Verdict::inconclusive;
}

}  // namespace

std::string render_annotations(const Report& report) {
  std::string out;
  for (const InputError& error : report.errors)
    out += annotation("error", error.file, error.line, "gradcheck: bad input", error.located());
  for (const Row& row : report.rows) {
    if (!is_worth_a_line(report, row)) continue;
    const Outcome& outcome = row.outcome;
    out += annotation(report.is_red(row) ? "error" : "warning", outcome.file, outcome.line,
                      fmt::format("gradcheck: {}: {}", name_of(outcome.verdict), outcome.name),
                      printable(headline(row)) + "\n" + details(report, row));
  }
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
  for (const Row& row : report.rows) {
    if (is_worth_a_line(report, row)) add(name_of(row.outcome.verdict), row.outcome.name, headline(row));
  }
  std::string out =
      fmt::format("### gradcheck on {}\n\n{}\n\n",
                  escape_markdown(report.target_name + " " + report.target_version), totals(report));
  if (count > 0) out += "| result | case | what |\n|---|---|---|\n" + table + "\n";
  return count > most ? out + fmt::format("{} more are in the log.\n\n", count - most) : out;
}

}  // namespace gradcheck
