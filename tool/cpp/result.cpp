// What a check has found, as a Result with its report.
#include <fmt/ranges.h>

#include <cmath>
#include <ostream>

#include "tool/cpp/judge.h"
#include "tool/report/escape.h"
#include "tool/report/report.h"

namespace gradcheck::inline cpp {
namespace detail {
namespace {

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
}

/// The engine's advice names flags and a spec's keys.
std::string respelt(std::string text) {
  for (const std::string_view key : {"accuracy", "tolerance", "reference", "surrogate"})
    replace_all(text, fmt::format("the spec's \"{}\"", key), fmt::format("Options::{}", key));
  replace_all(text, "--timeout", "Options::timeout");
  replace_all(text, "\"numeric\": false", "Options::surrogate");
  replace_all(text, R"("domain": "symmetric")", "Options::domain");
  replace_all(text, "the op's", "the function's");
  replace_all(text, "the op ", "the function ");
  return text;
}

/// `row 1, column 2 is given as 3, but is -3 (off by 6, bound 1e-06); 4 of 12 entries wrong`
std::string entry_in_words(const Finding& finding, const Callee& callee) {
  const Mismatch& entry = *finding.entry;
  const double gap = std::abs(entry.got - entry.expected);
  const double share = gap / std::abs(entry.expected);
  const int digits = share < 1e-3 ? 11 : 6;
  std::string text = callee.kind == Derivative::gradient
                         ? fmt::format("entry {}", entry.index[1])
                         : fmt::format("row {}, column {}", entry.index[0], entry.index[1]);
  text += fmt::format(" is given as {:.{}g}, but is {:.{}g} to within {:.2g}", entry.got, digits,
                      entry.expected, digits, entry.bound);
  if (!finding.extent.empty()) text += fmt::format(" ({})", finding.extent);
  if (share < 1e-2)
    text += fmt::format(
        "\nthat is off by {:.1e} of its size; if it is approximate on purpose, set Options::tolerance",
        share);
  return text;
}

std::optional<Result::Entry> entry_of(const Finding& finding, const Callee& callee, bool is_by_entry) {
  const auto block = std::ranges::find(callee.blocks, finding.input, &Block::name);
  if (!finding.entry || block == callee.blocks.end()) return std::nullopt;
  const Mismatch& entry = *finding.entry;
  Index column = 0;
  for (int axis = 0; axis < std::ssize(entry.index); ++axis)
    column = column * block->shape[axis] + entry.index[axis];
  column = is_by_entry ? entry.index[1] : row_major_order(block->shape, block->is_column_major)[column];
  return Result::Entry{static_cast<std::size_t>(is_by_entry ? entry.index[0] : 0),
                       static_cast<std::size_t>(column), entry.got, entry.expected, entry.bound};
}

std::string describe_callee(const Callee& callee) {
  std::vector<std::string> inputs;
  inputs.reserve(callee.blocks.size());
  for (const Block& block : callee.blocks)
    inputs.push_back(fmt::format("{}: {}{}", block.name, block.is_tangent ? "tangent" : name_of(block.dtype),
                                 block.shape));
  return fmt::format("({}){}", fmt::join(inputs, ", "),
                     callee.y.empty() ? "" : fmt::format(" -> {}", callee.y_shape));
}

}  // namespace

Result result_of(Assessment found, const Callee& callee, bool is_by_entry) {
  Row row;
  Outcome& outcome = row.outcome;
  outcome.verdict = found.verdict();
  outcome.name = outcome.op = callee.name;
  outcome.description = describe_callee(callee);
  outcome.dtype = name_of(callee.precision());
  for (const Block& block : callee.blocks) {
    if (block.is_wanted) outcome.wrt.push_back(block.name);
  }
  if (outcome.verdict == Verdict::pass) outcome.resolution = found.resolution;
  if (outcome.verdict == Verdict::inconclusive) outcome.reason = respelt(found.doubt);
  for (const std::string& note : found.notes) outcome.notes.push_back(respelt(note));

  Result::Data data{.verdict = std::string(name_of(outcome.verdict)),
                    .reason = outcome.reason,
                    .notes = outcome.notes,
                    .point = callee.point};
  if (outcome.resolution) data.resolution = outcome.resolution->value;
  for (Finding& finding : found.findings) {
    const std::optional<Result::Entry> entry = entry_of(finding, callee, is_by_entry);
    if (is_by_entry && finding.entry) {
      finding.add_advice(entry_in_words(finding, callee));
      finding.entry.reset();
    }
    finding.message = respelt(finding.message);
    data.findings.push_back(
        {std::string(name_of(finding.kind)), finding.input, finding.message, finding.diagnosis, entry});
  }
  outcome.findings = std::move(found.findings);

  Report report;
  report.target_name = "C++";
  report.target_version = "code";
  data.report = fmt::format("{}: {}\n{}", data.verdict, printable(headline(row)), details(report, row));
  if (callee.kind != Derivative::vjp) {
    replace_all(data.report, "the backward pass of", fmt::format("the {} of", callee.noun()));
    for (const std::string_view fault : {"wrong ", "missing ", "non-finite ", "fail: "})
      replace_all(data.report, fmt::format("{}gradient of", fault),
                  fmt::format("{}{} of", fault, callee.noun()));
  }
  return Result(std::move(data));
}

Result error_result(const std::string& reason) {
  return Result({.reason = reason, .report = fmt::format("error: {}\n", printable(reason))});
}

}  // namespace detail

std::ostream& operator<<(std::ostream& out, const Result& result) { return out << result.data().report; }

}  // namespace gradcheck::inline cpp
