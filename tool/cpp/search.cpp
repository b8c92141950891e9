// Many checks at drawn points, summed up as one result.
#include <fmt/ranges.h>

#include "checkers/interrupt.h"
#include "ops/random.h"
#include "tool/cpp/judge.h"
#include "tool/report/escape.h"

namespace gradcheck::inline cpp::detail {
namespace {

std::size_t elements_of(const Result::Data& data) {
  std::size_t count = 0;
  for (const std::vector<double>& input : data.point) count += input.size();
  return count;
}

void add_note(Result::Data& data, std::string note) {
  data.report += fmt::format("  {:<10}{}\n", "note", printable(note));
  data.notes.push_back(std::move(note));
}

/// The runs that ended alike, and the one that stands for them.
struct Tally {
  int count = 0;
  int run = 0;
  Result::Data shown;

  /// The coarsest pass stands for the passes, and otherwise the smallest point.
  void add(const Result::Data& data, int number) {
    const bool is_better =
        data.verdict == "pass" ? data.resolution > shown.resolution : elements_of(data) < elements_of(shown);
    if (count++ > 0 && !is_better) return;
    run = number;
    shown = data;
  }

  [[nodiscard]] Result::Data summary(int runs, std::string_view outcome) const {
    constexpr std::size_t most_printed = 64;
    Result::Data data = shown;
    add_note(data, fmt::format("{} of {} points {}; this is point {}", count, runs, outcome, run));
    std::vector<std::string> inputs;
    inputs.reserve(data.point.size());
    for (const std::vector<double>& input : data.point)
      inputs.push_back(fmt::format("{{{}}}", fmt::join(input, ", ")));
    if (data.verdict != "pass" && !inputs.empty() && elements_of(data) <= most_printed)
      add_note(data, fmt::format("it is {}", fmt::join(inputs, ", ")));
    return data;
  }
};

}  // namespace

Result search(const std::function<Result(std::uint64_t seed)>& check_one, const FuzzOptions& options) {
  if (options.runs < 1 || !(options.time >= 0))
    return error_result("fuzz needs at least one run, and a time that is not negative");
  const Clock::time_point began = Clock::now();
  Tally passes;
  Tally doubts;
  std::map<std::string, Tally> faults;  // By kind and input.
  int runs = 0;
  do {
    const Result result = check_one(random_bits(options.seed, runs));
    const Result::Data& data = result.data();
    if (data.verdict == "error") return error_result(fmt::format("at point {}: {}", runs, data.reason));
    Tally& tally = data.findings.empty() ? (result ? passes : doubts)
                                         : faults[data.findings[0].kind + " " + data.findings[0].input];
    tally.add(data, runs++);
  } while (runs < options.runs &&
           (options.time == 0 || Seconds(Clock::now() - began).count() < options.time));

  if (faults.empty() && doubts.count >= passes.count) return Result(doubts.summary(runs, "are inconclusive"));
  Result::Data all = faults.empty() ? passes.summary(runs, "pass") : Result::Data();
  for (const auto& fault : faults) {
    Result::Data data = fault.second.summary(runs, "fail in this way");
    if (all.findings.empty()) {
      all = std::move(data);
      continue;
    }
    all.findings.insert(all.findings.end(), data.findings.begin(), data.findings.end());
    all.report += data.report;
  }
  if (doubts.count > 0)
    add_note(all, fmt::format("{} points are inconclusive, such as point {}: {}", doubts.count, doubts.run,
                              doubts.shown.reason));
  return Result(std::move(all));
}

}  // namespace gradcheck::inline cpp::detail
