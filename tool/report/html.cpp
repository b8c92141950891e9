// The data of the HTML page. The files in page/ draw it.
#include "tool/report/escape.h"
#include "tool/report/faults.h"
#include "tool/report/plots_json.h"
#include "tool/report/report.h"

namespace gradcheck {
namespace {

/// Beyond so many, only one case of each cause has its plots, so that the page stays quick to open.
constexpr Index most_plotted_cases = 500;

std::string file_and_line(const std::string& file, int line) {
  const std::string path = linkable(file);
  return path.empty() ? "" : printable(fmt::format("{}:{}", path, std::max(line, 1)));
}

JsonOut page_fault(const Fault& fault) {
  const Finding& finding = *fault.findings[0];
  JsonOut json{{"cause", printable(finding.diagnosis)},
               {"unplaced", printable(finding.unplaced)},
               {"places", JsonOut::array()}};
  for (const Place& place : fault.places) {
    json["places"].push_back({{"where", file_and_line(place.file, place.line)},
                              {"line", place.line},
                              {"function", printable(place.function)},
                              {"what", printable(place.what)},
                              {"source", printable(place.source)}});
  }
  return json;
}

JsonOut page_plots(const Finding& finding) {
  Plots plots = *finding.plots;
  for (Plots::Input& input : plots.inputs) {
    input.name = printable(input.name);
    input.last_name = printable(input.last_name);
  }
  JsonOut json = plots_json(plots);
  json["input"] = printable(finding.input);
  return json;
}

/// `alike` is the number of cases that this one stands for, or 0.
JsonOut page_case(const Report& report, const Row& row, Index alike, bool is_plotted) {
  const Outcome& outcome = row.outcome;
  JsonOut json{{"name", printable(outcome.name)},
               {"op", printable(outcome.op)},
               {"verdict", name_of(outcome.verdict)},
               {"headline", printable(headline(row))},
               {"where", file_and_line(outcome.file, outcome.line)},
               {"details", details(report, row)}};
  if (report.is_red(row)) json["red"] = true;
  if (alike > 0) json["alike"] = alike;
  for (const Fault& fault : faults_of(outcome)) {
    json["faults"].push_back(page_fault(fault));
    for (const Finding* finding : fault.findings) {
      if (finding->plots && is_plotted) json["plots"].push_back(page_plots(*finding));
      if (finding->plots && !is_plotted) json["lacks_plots"] = true;
    }
  }
  return json;
}

/// What the text report says after its cases, as far as the page does not show it otherwise.
std::vector<std::string> page_remarks(const Report& report) {
  std::vector<std::string> remarks;
  const std::string all = totals(report);
  if (const std::size_t rest = all.find("; "); rest != std::string::npos)
    remarks.push_back(all.substr(rest + 2));
  if (report.exit_code() == 3) remarks.emplace_back("nothing was verified");
  if (report.unlisted.total() > 0)
    remarks.emplace_back("a search lists its findings, and counts its other cases");
  for (const std::string& note : report.notes) remarks.push_back("note: " + printable(note));
  std::ranges::move(unlisted_reasons(report), std::back_inserter(remarks));
  if (report.coverage) remarks.push_back(report.coverage->render_text(false));
  return remarks;
}

}  // namespace

std::string render_html(const Report& report, std::string_view page) {
  JsonOut head{{"target", printable(report.target_name + " " + report.target_version)},
               {"remarks", page_remarks(report)},
               {"errors", JsonOut::array()}};
  const Ledger all = report.ledger();
  for (std::size_t v = 0; v < verdict_names.size(); ++v)
    head["counts"][std::string(verdict_names[v])] = all.verdicts[v];
  for (const InputError& error : report.errors)
    head["errors"].push_back(printable_lines(error.located(), ""));

  // A case at a time: a large report is never a tree in memory.
  std::string data = dump_compact(head);
  data.pop_back();
  data += R"(,"cases":[)";
  const std::map<const Row*, Index> alike = representatives(report);
  Index failures = 0;
  for (const Row& row : report.rows) {
    const Index count = alike.contains(&row) ? alike.at(&row) : 0;
    failures += static_cast<Index>(!row.outcome.findings.empty());
    data += &row == report.rows.data() ? "\n" : ",\n";
    data += dump_compact(page_case(report, row, count, count > 0 || failures <= most_plotted_cases));
  }
  return fmt::format(
      "{}<script id=\"report\" type=\"application/json\">{}]}}</script>\n<script>showReport()</script>\n",
      page, escape_json_in_html(data));
}

}  // namespace gradcheck
