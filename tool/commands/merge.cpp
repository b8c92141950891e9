#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "checkers/io/files.h"
#include "tool/commands/commands.h"
#include "tool/publish.h"

namespace gradcheck {
namespace {

Report read_report(const std::string& path) {
  try {
    return parse_report(read_file(path, 8 * max_text_file_bytes));
  } catch (const InputError& error) {
    throw error.in_file(path);
  }
}

void require_same_run(const Report& first, const Report& part, const std::string& first_path) {
  const auto refuse = [&](const std::string& difference) {
    throw InputError(fmt::format("this report and {} are not shards of one run: {}", first_path, difference));
  };
  if (part.target_name != first.target_name || part.target_version != first.target_version) {
    refuse(fmt::format("the targets are {} {} and {} {}", part.target_name, part.target_version,
                       first.target_name, first.target_version));
  }
  if (part.shard.value_or(Shard()).count != first.shard.value_or(Shard()).count)
    refuse("they were split into different numbers of shards");
  if (part.run_id != first.run_id)
    refuse("their cases differ, or flags that can change a verdict, such as --seed or --ways");
  if (part.has_baseline != first.has_baseline) refuse("only one of them used a baseline");
}

}  // namespace

int run_merge(const Settings& settings) {
  Report merged;
  std::map<int, std::string> seen;
  for (const std::string& path : settings.paths) {
    Report part = read_report(path);
    const Shard shard = part.shard.value_or(Shard());
    try {
      if (!seen.empty()) require_same_run(merged, part, settings.paths[0]);
      if (seen.contains(shard.index))
        throw InputError(fmt::format("shard {}/{} is repeated: {} holds it too", shard.index, shard.count,
                                     seen[shard.index]));
    } catch (const InputError& error) {
      throw error.in_file(path);
    }
    seen[shard.index] = path;
    if (seen.size() == 1) {
      merged = std::move(part);
      continue;
    }
    std::move(part.rows.begin(), part.rows.end(), std::back_inserter(merged.rows));
    merged.errors.insert(merged.errors.end(), part.errors.begin(), part.errors.end());
    merged.unlisted.add(part.unlisted);
    merged.is_whole = merged.is_whole && part.is_whole;
    merged.unlisted_ways.merge(part.unlisted_ways);
    if (merged.coverage && part.coverage) merged.coverage->add(*part.coverage);
    merged.strict = merged.strict || part.strict;
    merged.interrupted = merged.interrupted || part.interrupted;
    merged.has_timings = merged.has_timings || part.has_timings;
  }
  const int count = merged.shard.value_or(Shard()).count;
  std::vector<std::string> missing;
  for (int index = 1; index <= count && missing.size() < 20; ++index) {
    if (!seen.contains(index)) missing.push_back(fmt::format("{}/{}", index, count));
  }
  if (!missing.empty())
    throw InputError(fmt::format("the report of shard {} is missing", fmt::join(missing, ", ")));
  merged.shard.reset();
  // A shard of an audit cannot know how many cases the others run.
  if (merged.coverage) merged.selected = merged.ledger().total();
  if (settings.prune_baseline && !merged.is_whole)
    throw InputError(
        "--prune-baseline needs the reports of a whole run, and these do not say that they had no --case or "
        "--op filter");
  return publish(std::move(merged), settings);
}

}  // namespace gradcheck
