#include <fmt/ranges.h>

#include "tool/report/escape.h"
#include "tool/report/faults.h"
#include "tool/report/report.h"

namespace gradcheck {
namespace {

std::string attribute(std::string_view name, std::string_view value) {
  return fmt::format(" {}=\"{}\"", name, escape_xml(printable(value)));
}

/// A test that was not verified, or whose failure is known, is skipped: never shown as passed.
bool is_skipped(const Report& report, const Row& row) {
  return !report.is_red(row) && row.outcome.verdict != Verdict::pass;
}

/// GitLab keeps only one of the cases that share a name, and links a case through its `file`.
class CaseOpener {
 public:
  std::string open(const std::string& name, const std::string& group, const std::string& file, int line) {
    const std::string shown = printable(name);
    std::string unique = shown;
    while (!taken_.insert(unique).second) unique = fmt::format("{} ({})", shown, 1 + ++repeats_[shown]);
    const std::string path = linkable(file);
    return fmt::format(
        "    <testcase name=\"{}\"{}{}", escape_xml(unique), attribute("classname", group),
        path.empty() ? "" : attribute("file", path) + attribute("line", std::to_string(std::max(line, 1))));
  }

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
};

std::string test_case(const Report& report, const Row& row, CaseOpener& opener) {
  const Outcome& outcome = row.outcome;
  const Place place = lines_to_mark(outcome)[0];
  std::string xml = opener.open(outcome.name, report.target_name + "." + outcome.op, place.file, place.line);
  xml += attribute("time", fmt::format("{:.3f}", report.has_timings ? outcome.seconds : 0));
  if (report.is_red(row)) {
    const std::string_view type =
        outcome.findings.empty() ? name_of(outcome.verdict) : name_of(outcome.findings[0].kind);
    return fmt::format(
        "{}>\n      <failure{}{}>{}</failure>\n    </testcase>\n", xml, attribute("type", type),
        attribute("message", headline(row)),
        escape_xml(printable(headline(row)) + "\n" + details(report, row)));  // GitLab shows the body alone.
  }
  if (!is_skipped(report, row)) return xml + "/>\n";
  return fmt::format("{}>\n      <skipped{}/>\n    </testcase>\n", xml,
                     attribute("message", fmt::format("{}: {}", name_of(outcome.verdict), headline(row))));
}

/// A search's cases that have no row stand as one test for each verdict, under a name that does not change.
std::string test_of_unlisted(const Report& report, Verdict verdict, CaseOpener& opener) {
  const std::string count = fmt::format("{} cases", report.unlisted.count(verdict));
  const std::string body =
      verdict == Verdict::pass
          ? fmt::format("<system-out>{}</system-out>", count)
          : fmt::format("<skipped{}>{}</skipped>", attribute("message", count),
                        escape_xml(fmt::format("{}", fmt::join(unlisted_reasons(report, verdict), "\n"))));
  return fmt::format(
      "{} time=\"0.000\">\n      {}\n    </testcase>\n",
      opener.open(fmt::format("searched cases: {}", name_of(verdict)), report.target_name + ".search", "", 0),
      body);
}

}  // namespace

std::string render_junit(const Report& report) {
  std::vector<InputError> errors = report.errors;
  // A CI server sees only this file, so what the exit code would say must be in it too.
  if (report.interrupted) errors.emplace_back("the run was interrupted before the end");
  if (report.exit_code() == 3) errors.emplace_back("nothing was verified");
  if (report.exit_code() == 1 &&
      std::ranges::none_of(report.rows, [&](const Row& row) { return report.is_red(row); }))
    errors.emplace_back("not every case passed: " + totals(report));
  std::string cases;
  CaseOpener opener;
  double seconds = 0;
  for (const Row& row : report.rows) {
    cases += test_case(report, row, opener);
    seconds += report.has_timings ? row.outcome.seconds : 0;
  }
  Index tests = std::ssize(report.rows) + std::ssize(errors);
  Index skipped = std::ranges::count_if(report.rows, [&](const Row& row) { return is_skipped(report, row); });
  for (const Verdict verdict : {Verdict::pass, Verdict::inconclusive, Verdict::unsupported}) {
    if (report.unlisted.count(verdict) == 0) continue;
    cases += test_of_unlisted(report, verdict, opener);
    ++tests;
    skipped += static_cast<Index>(verdict != Verdict::pass);
  }
  for (const InputError& error : errors) {
    const std::string name = error.file.empty() ? "run" : fmt::format("{}:{}", error.file, error.line);
    cases += fmt::format("{} time=\"0.000\">\n      <error type=\"error\"{}>{}</error>\n    </testcase>\n",
                         opener.open(name, report.target_name + ".errors", error.file, error.line),
                         attribute("message", error.located()), escape_xml(printable(error.located())));
  }
  const std::string counts =
      fmt::format(R"( tests="{}" failures="{}" errors="{}" time="{:.3f}")", tests,
                  std::ranges::count_if(report.rows, [&](const Row& row) { return report.is_red(row); }),
                  errors.size(), seconds);
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"gradcheck\"{0}>\n  <testsuite{1}{0} "
      "skipped=\"{2}\">\n{3}    <system-out>{4}</system-out>\n  </testsuite>\n</testsuites>\n",
      counts, attribute("name", "gradcheck " + report.target_name), skipped, cases,
      escape_xml(totals(report)));
}

}  // namespace gradcheck
