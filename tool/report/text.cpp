#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <filesystem>
#include <map>

#include "tool/report/escape.h"
#include "tool/report/faults.h"
#include "tool/report/report.h"

namespace gradcheck {
namespace {

constexpr std::string_view indent = "            ";

std::string field(std::string_view label, std::string_view text) {
  return text.empty() ? "" : fmt::format("  {:<10}{}\n", label, printable_lines(text, indent));
}

std::string with_remark(const std::string& value, const std::string& remark) {
  return remark.empty() ? value : fmt::format("{:<12}  ({})", value, remark);
}

/// A model has hundreds of parameters. Its arguments, whose names have no dot, are the last to go.
std::string abridged(std::vector<std::string> items) {
  constexpr std::size_t most = 12;
  if (items.size() > most) {
    std::stable_partition(items.begin(), items.end(),
                          [](const std::string& item) { return item.find('.') >= item.find(':'); });
    const std::size_t others = items.size() - most / 2;
    items.resize(most / 2);
    items.back() += fmt::format(" and {} more", others);
  }
  return fmt::format("{}", fmt::join(items, ", "));
}

/// Of `name(argument, …)`.
std::string abridged_call(const std::string& call) {
  const std::size_t open = call.find('(');
  if (open == std::string::npos || !call.ends_with(')')) return call;
  std::vector<std::string> arguments(1);
  int depth = 0;
  for (std::size_t k = open + 1; k + 1 < call.size() && depth >= 0; ++k) {
    depth += static_cast<int>(call[k] == '[' || call[k] == '(') -
             static_cast<int>(call[k] == ']' || call[k] == ')');
    if (depth == 0 && call.compare(k, 2, ", ") == 0) {
      arguments.emplace_back();
      ++k;
    } else {
      arguments.back() += call[k];
    }
  }
  return depth == 0 ? fmt::format("{}({})", call.substr(0, open), abridged(arguments)) : call;
}

std::string subscript(const std::vector<Index>& index) { return index.empty() ? "" : bracketed(index); }

/// Enough digits to show that two numbers differ.
std::string number(double value, const Mismatch& entry) {
  const double share =
      std::abs(entry.got - entry.expected) / std::max(std::abs(entry.got), std::abs(entry.expected));
  return fmt::format("{:.{}g}", value, share < 1e-3 ? (share < 1e-8 ? 17 : 11) : 6);
}

std::string describe_finding(const Finding& finding, const std::string& op) {
  constexpr std::array<std::string_view, 12> phrases{"wrong gradient of {}",
                                                     "gradient of {} has the wrong shape",
                                                     "missing gradient of {}",
                                                     "the backward pass of {} throws",
                                                     "non-finite gradient of {}",
                                                     "wrong output of {}",
                                                     "the forward pass of {} throws",
                                                     "{} accepts an index out of range",
                                                     "{} crashes",
                                                     "{} hangs",
                                                     "{} is not repeatable",
                                                     "{} changes its input"};
  std::string text = fmt::format(fmt::runtime(phrases[static_cast<std::size_t>(finding.kind)]), op);
  if (!finding.input.empty())
    text += (finding.kind == FindingKind::mutates_input ? " " : " with respect to ") + finding.input;
  return fmt::format("{}{} [{}]", text, finding.order == 2 ? ", at second order" : "", name_of(finding.kind));
}

std::string finding_fields(const Finding& finding) {
  std::string text = field("detail", finding.message);
  text += field("ranks", fmt::format("{}", fmt::join(finding.ranks, ", ")));
  if (const std::optional<Mismatch>& entry = finding.entry) {
    const std::string output = finding.output > 0 ? fmt::format("y{}", finding.output) : "y";
    const double gap = std::abs(entry->got - entry->expected);
    const double share = gap / std::abs(entry->expected);
    text += field(
        "entry", with_remark((finding.input.empty() ? output : "d" + finding.input) + subscript(entry->index),
                             finding.extent));
    if (finding.input_value)
      text += field("where", fmt::format("{}{} = {:.9g}", finding.input, subscript(entry->index),
                                         *finding.input_value));
    text += field("got", number(entry->got, *entry));
    text += field("expected", with_remark(number(entry->expected, *entry),
                                          finding.source.empty() ? "" : "from " + finding.source));
    text += field(
        "bound",
        with_remark(fmt::format("{:.2g}", entry->bound),
                    !std::isfinite(gap)
                        ? ""
                        : fmt::format("off by {:.3g}{}", gap,
                                      share < 1e-2 ? fmt::format(", or {:.1e} of its size", share) : "")));
    if (const std::optional<Mismatch>& jacobian = finding.jacobian) {
      text += field(
          "jacobian",
          fmt::format("d {}{} / d {}{} is given as {}, but is {}", finding.order == 2 ? "gradient" : output,
                      subscript(jacobian->index), finding.input, subscript(entry->index),
                      number(jacobian->got, *jacobian), number(jacobian->expected, *jacobian)));
    }
  }
  if (!finding.after.empty()) {
    constexpr std::size_t most = 6;
    const std::size_t count = finding.after.size();
    text += field(
        "after", printable(fmt::format("{}{}, in the same process",
                                       fmt::join(std::span(finding.after).first(std::min(count, most)), ", "),
                                       count > most ? fmt::format(" and {} more", count - most) : "")));
  }
  if (!finding.is_repeated)
    text += field(
        "note", "not repeated: a fresh worker did not show this again, with or without the cases before it");
  return text + field("way", finding.way ? name_of(*finding.way) : "") + field("cause", finding.diagnosis) +
         field("map", finding.map) + field("trace", finding.traceback);
}

/// From the working directory, if it lies below that.
std::string shortened(const std::string& file) {
  std::error_code ignored;
  const std::filesystem::path relative =
      std::filesystem::path(file).lexically_relative(std::filesystem::current_path(ignored));
  return relative.empty() || *relative.begin() == ".." ? file : relative.string();
}

std::string place_fields(const Fault& fault) {
  std::string text;
  std::vector<std::string> stops;
  for (const Place& place : fault.places) {
    const std::string line = place.file.empty() || place.file == "-"
                                 ? ""
                                 : fmt::format("{}:{} ", shortened(place.file), place.line);
    text += field("at", printable(fmt::format("{}in {}: {}", line, place.function, place.what)) +
                            (place.source.empty() ? "" : "\n  " + printable(place.source)));
    const std::string stop = fmt::format("\"{}\"", printable(place.stop));
    if (!place.stop.empty() && std::ranges::count(stops, stop) == 0) stops.push_back(stop);
  }
  if (!stops.empty())
    text += field("next", fmt::format("if that is meant, pass stops=[{}]", fmt::join(stops, ", ")));
  return text + field("at", printable(fault.findings[0]->unplaced));
}

/// The other inputs whose gradients the fault spoils.
std::string spoiled_field(const Fault& fault) {
  constexpr std::size_t most = 12;
  const Finding& largest = *fault.findings[0];
  std::vector<std::string> names;
  for (const Finding* finding : std::span(fault.findings).subspan(1)) {
    if (names.size() == most) {
      names.back() += fmt::format(" and {} more", fault.findings.size() - 1 - most);
      break;
    }
    names.push_back(finding->input +
                    (finding->kind == largest.kind ? "" : fmt::format(" [{}]", name_of(finding->kind))));
  }
  return names.empty() ? "" : field("spoils", printable(fmt::format("also {}", fmt::join(names, ", "))));
}

std::string resolution_text(const Resolution& resolution) {
  return fmt::format("{:.1e}{}", resolution.value,
                     resolution.absolute ? " (absolute, for a zero gradient)" : "");
}

std::string place_of(const Outcome& outcome) {
  const std::string place =
      outcome.file.empty()
          ? outcome.name
          : fmt::format("{}:{}", outcome.file == "-" ? "<stdin>" : outcome.file, std::max(outcome.line, 1));
  return printable_lines(printable(place), "");
}

std::string painted(const std::string& text, std::string_view code, TextStyle style) {
  return style.colour ? fmt::format("\x1b[{}m{}\x1b[0m", code, text) : text;
}

/// Lines that many cases would repeat, each said once with its count.
class Digest {
 public:
  void add(const std::string& text, const std::string& example) {
    auto& entry = entries_.try_emplace(text, 0, example).first->second;
    ++entry.first;
  }

  [[nodiscard]] std::string render(const std::string& label, std::size_t most) const {
    std::string out;
    std::size_t shown = 0;
    for (const auto& [text, entry] : entries_) {
      if (shown++ == most)
        return out + fmt::format("{}: {} more; --verbose lists every case\n", label, entries_.size() - most);
      out += fmt::format("{}: {} ({})\n", label, printable(text),
                         entry.first == 1 ? printable(entry.second) : fmt::format("{} cases", entry.first));
    }
    return out;
  }

 private:
  std::map<std::string, std::pair<Index, std::string>> entries_;
};

/// Notes that differ only in a leading count are the same note.
std::string without_count(const std::string& note) {
  const std::size_t digits = note.find_first_not_of("0123456789");
  return digits > 0 && digits != std::string::npos ? "some" + note.substr(digits) : note;
}

}  // namespace

std::string ways_not_run(const Report& report) {
  std::vector<std::string_view> names;
  for (const Way way : optional_ways) {
    const auto has_run = [&](const Row& row) { return row.outcome.ways.contains(way); };
    if (!report.unlisted_ways.contains(way) && std::ranges::none_of(report.rows, has_run))
      names.push_back(name_of(way));
  }
  const auto is_step = [](const Row& row) {
    return row.outcome.op == "step" && row.outcome.description.empty();
  };
  const bool has_ways = report.rows.empty() || !std::ranges::all_of(report.rows, is_step);
  if (names.empty() || !has_ways || report.ledger().count(Verdict::pass) == 0) return "";
  const bool has_run_none = names.size() == optional_ways.size();
  return fmt::format("ways not run: {}{}\n", fmt::join(names, ", "),
                     has_run_none ? "; --ways all runs those that the target has" : "");
}

std::string headline(const Row& row) {
  const Outcome& outcome = row.outcome;
  std::string text = outcome.findings.empty()
                         ? outcome.reason
                         : describe_finding(*faults_of(outcome)[0].findings[0], outcome.op);
  if (outcome.verdict == Verdict::pass)
    text = outcome.resolution ? "verified to a resolution of " + resolution_text(*outcome.resolution)
                              : "as expected";
  constexpr std::array<std::string_view, 7> prefixes{
      "",
      "known to the baseline: ",
      "not in the baseline: ",
      "the baseline has another failure: ",
      "no longer fails, so the baseline needs --update-baseline: ",
      "verified in the baseline, but no longer: ",
      "verified in the baseline, but gone from the specs: "};
  return std::string(prefixes[static_cast<std::size_t>(row.change)]) + text;
}

std::string details(const Report& report, const Row& row) {
  const Outcome& outcome = row.outcome;
  const std::vector<Fault> faults = faults_of(outcome);
  std::string text = faults.empty() ? "" : place_fields(faults[0]);
  text += field("case", printable(fmt::format("{}, on {} {}{}{}", outcome.name, report.target_name,
                                              report.target_version, outcome.dtype.empty() ? "" : ", ",
                                              outcome.dtype)));
  text += field("call", printable(abridged_call(outcome.description)));
  if (!outcome.findings.empty()) text += field("native", abridged_call(outcome.findings[0].call));
  for (const Fault& fault : faults) {
    const Finding& largest = *fault.findings[0];
    if (&fault != faults.data())
      text += field("also", describe_finding(largest, outcome.op)) + place_fields(fault);
    text += finding_fields(largest) + spoiled_field(fault);
  }
  for (const Finding& finding : outcome.findings) {
    if (const std::size_t count = finding.unexamined.size(); count > 0)
      text +=
          field("note",
                fmt::format("the search stopped here, with {} more gradient{} not examined; `wrt` picks them",
                            count, count == 1 ? "" : "s"));
  }
  if (outcome.verdict == Verdict::pass) text += field("wrt", printable(abridged(outcome.wrt)));
  for (const std::string& note : outcome.notes) text += field("note", note);
  if (outcome.is_cut_short) text += field("note", "the run ended before a fresh worker could confirm this");
  return text + field("baseline", row.difference) + field("baseline", row.baseline_reason) +
         field("rerun", outcome.rerun);
}

std::string count_of_others(Index others) {
  return others == 0 ? ""
                     : fmt::format("{} more {}, and this is the smallest; --verbose lists them", others,
                                   others == 1 ? "case is like it" : "cases are like it");
}

std::vector<std::string> unlisted_reasons(const Report& report, std::optional<Verdict> only) {
  std::multimap<Index, std::string, std::greater<>> by_count;
  for (const auto& [key, reason] : report.unlisted.reasons) {
    if (only.value_or(key.first) != key.first) continue;
    by_count.emplace(reason.count,
                     fmt::format("{}: {} ({} case{})", name_of(key.first), printable(reason.example),
                                 reason.count, reason.count == 1 ? "" : "s"));
  }
  std::vector<std::string> lines;
  for (auto& line : by_count) lines.push_back(std::move(line.second));
  return lines;
}

std::string totals(const Report& report) {
  const Ledger all = report.ledger();
  std::string text = fmt::format("{} pass, {} fail, {} inconclusive, {} unsupported",
                                 all.count(Verdict::pass), all.count(Verdict::fail),
                                 all.count(Verdict::inconclusive), all.count(Verdict::unsupported));
  if (const std::size_t count = report.errors.size(); count > 0) {
    const bool are_of_specs = std::ranges::none_of(report.errors, &std::string::empty, &InputError::file);
    text += fmt::format(", {} {}{}", count, are_of_specs ? "bad spec" : "error", count == 1 ? "" : "s");
  }
  if (const Index others = report.unlisted.count(Verdict::fail); others > 0) {
    const Index findings = all.count(Verdict::fail) - others;
    text += fmt::format("; the failures come to {} finding{}", findings, findings == 1 ? "" : "s");
  }
  if (all.refused + all.accepted > 0)
    text += fmt::format("; {} bad indices refused, {} accepted", all.refused, all.accepted);
  if (report.has_baseline) {
    const auto known = std::ranges::count(report.rows, Change::known, &Row::change);
    const auto differing =
        std::ranges::count_if(report.rows, [](const Row& row) { return row.change > Change::known; });
    text +=
        fmt::format("; the baseline knows {} of the failures and disagrees with {} cases", known, differing);
  }
  if (report.interrupted) text += "; interrupted before the end";
  if (report.interrupted && !report.shard && report.selected > all.total())
    text += fmt::format(", with {} cases left", report.selected - all.total());
  return text;
}

std::string render_text(const Report& report, TextStyle style) {
  std::string out;
  Digest unsupported;
  Digest notes;
  std::optional<Resolution> coarsest;
  const std::map<const Row*, Index> alike = representatives(report);
  for (const Row& row : report.rows) {
    const Outcome& outcome = row.outcome;
    const bool is_red = report.is_red(row);
    if (outcome.resolution && (!coarsest || outcome.resolution->value > coarsest->value))
      coarsest = outcome.resolution;
    if (style.verbose || alike.contains(&row)) {
      const std::string count = count_of_others(style.verbose ? 0 : alike.at(&row) - 1);
      const std::string_view colour = is_red ? "1;31" : (outcome.verdict == Verdict::pass ? "1;32" : "1;33");
      out += fmt::format("{}: {}: {}\n{}\n", painted(place_of(outcome), "1", style),
                         painted(std::string(name_of(outcome.verdict)), colour, style),
                         printable(headline(row)), details(report, row) + field("count", count));
    } else if (outcome.verdict == Verdict::unsupported) {
      unsupported.add(outcome.reason, outcome.name);
    } else if (outcome.verdict == Verdict::pass) {
      for (const std::string& note : outcome.notes) {
        if (!outcome.was_refused && outcome.bad_index.empty()) notes.add(without_count(note), outcome.name);
      }
    }
  }
  out += unsupported.render(painted("unsupported", "1;33", style), 12) + notes.render("note", 12);
  constexpr std::size_t most_reasons = 12;
  const std::vector<std::string> reasons = unlisted_reasons(report);
  const std::size_t shown = style.verbose ? reasons.size() : std::min(reasons.size(), most_reasons);
  for (const std::string& reason : std::span(reasons).first(shown)) out += reason + "\n";
  if (shown < reasons.size())
    out += fmt::format("{} more reasons; --verbose lists them\n", reasons.size() - shown);
  if (coarsest) out += fmt::format("resolution: {} or finer in every pass\n", resolution_text(*coarsest));
  out += ways_not_run(report);
  if (report.coverage) out += report.coverage->render_text(style.verbose);
  if (report.exit_code() == 3)
    out += report.ledger().empty_passes > 0 ? "nothing was verified: only empty inputs passed\n"
                                            : "nothing was verified\n";
  return out + painted(totals(report), report.exit_code() == 0 ? "1;32" : "1;31", style) + "\n";
}

}  // namespace gradcheck
