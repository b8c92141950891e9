#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "checkers/io/input_error.h"
#include "checkers/ledger.h"
#include "tool/report/coverage.h"

namespace gradcheck {

constexpr int report_schema = 1;
constexpr int max_shards = 100'000;

/// How a case compares with the baseline.
enum class Change { none, known, new_failure, changed, fixed, unverified, gone };
constexpr std::array<std::string_view, 7> change_names{"",      "known",      "new", "changed",
                                                       "fixed", "unverified", "gone"};

struct Row {
  Outcome outcome;
  Index position = 0;  ///< In the run before sharding.
  Change change = Change::none;
  std::string baseline_reason = {};
  std::string difference = {};  ///< What makes it `changed`.
  /// A search's finding carries its spec, as JSON text, so that a baseline can replay it.
  std::string spec = {};
  double largest_error = 0;  ///< Among all the cases of such a finding.
  bool has_run = true;       ///< False for what only the baseline knows.
};

struct Shard {
  int index = 1;
  int count = 1;
};

/// All that a run found. Every format is a function of this alone, so `merge` can reuse them.
struct Report {
  std::string target_name;
  std::string target_version;
  /// Equal for the shards of one run: a hash of its case names and of the flags that change verdicts.
  std::string run_id;
  Index selected = 0;  ///< The number of cases before sharding.
  std::optional<Shard> shard;
  std::vector<std::string> paths;  ///< The spec files and folders of a `check`.
  bool is_whole = false;           ///< No filter left cases out.
  bool strict = false;
  bool interrupted = false;
  bool has_baseline = false;
  bool has_timings = false;
  std::vector<Row> rows;
  std::vector<InputError> errors;
  std::vector<std::string> notes;  ///< What the run as a whole left untried.
  /// The cases that have no row, as most of a search's.
  Ledger unlisted;
  Ways unlisted_ways;  ///< The optional ways that were asked of those.
  std::optional<Coverage> coverage;

  /// Of all the cases, with a row or without.
  [[nodiscard]] Ledger ledger() const;
  /// Whether this row, by itself, turns the run red.
  [[nodiscard]] bool is_red(const Row& row) const;
  [[nodiscard]] int exit_code() const;
  /// Sorts the rows and the errors, and drops repeated errors.
  void put_in_order();
};

enum class Format { text, json, junit, github, html };

struct TextStyle {
  bool colour = false;
  bool verbose = false;
};

std::string render_text(const Report& report, TextStyle style);
std::string render_json(const Report& report);
std::string render_junit(const Report& report);
/// `page` is the files of page/, joined.
std::string render_html(const Report& report, std::string_view page);
std::string render_annotations(const Report& report);
std::string render_step_summary(const Report& report);

/// The text of a spec that a report or a baseline holds.
std::string spec_text(const Json& spec);

/// Throws InputError.
Report parse_report(std::string bytes);

/// The rows worth a reader's time, one for each cause: its smallest case, and the number of its cases.
std::map<const Row*, Index> representatives(const Report& report);

// The pieces of the text report that the other formats quote.
/// The path as a CI server links it: from the top of the checkout. Empty for standard input.
std::string linkable(const std::string& file);
std::string headline(const Row& row);
std::string details(const Report& report, const Row& row);
std::string totals(const Report& report);
/// A line for each reason that cases without a row had no verdict, the commonest first.
std::vector<std::string> unlisted_reasons(const Report& report, std::optional<Verdict> only = {});
std::string count_of_others(Index others);

}  // namespace gradcheck
