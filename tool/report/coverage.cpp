#include "tool/report/coverage.h"

#include <fmt/ranges.h>

#include "checkers/case/sparse_pattern.h"
#include "tool/report/escape.h"

namespace gradcheck {
namespace {

constexpr std::array<std::pair<const char*, Coverage::Names Coverage::*>, 4> coverage_lists{
    {{"verified_ops", &Coverage::verified},
     {"unreached_ops", &Coverage::unreached},
     {"uncovered_ops", &Coverage::uncovered},
     {"unclassified_ops", &Coverage::unclassified}}};

bool is_pair(const std::string& name) {
  const std::size_t colon = name.rfind(':');
  return colon != std::string::npos && std::ranges::count(sparse_format_names, name.substr(colon + 1)) > 0;
}

/// With the pairs alone, or with all else.
Coverage part_of(Coverage all, bool wants_pairs) {
  for (Coverage::Names* const names : {&all.verified, &all.unreached})
    std::erase_if(*names, [&](const std::string& name) { return is_pair(name) != wants_pairs; });
  std::erase_if(all.unverified, [&](const auto& op) { return is_pair(op.first) != wants_pairs; });
  return all;
}

std::size_t total_of(const Coverage& part) {
  return part.verified.size() + part.unverified.size() + part.unreached.size();
}

/// A heading with the count, and then the names in lines of a terminal's width.
std::string name_list(std::string_view heading, const Coverage::Names& names, bool lists) {
  constexpr std::size_t width = 100;
  if (names.empty()) return "";
  std::string text = fmt::format("{}: {}{}", heading, names.size(), lists ? "" : "; --verbose lists them");
  std::size_t column = width;
  for (const std::string& name : lists ? names : Coverage::Names()) {
    if (column + name.size() > width) {
      text += "\n ";
      column = 1;
    }
    text += " " + printable(name);
    column += name.size() + 1;
  }
  return text + "\n";
}

}  // namespace

std::optional<Coverage> Coverage::read(const Json& report) {
  if (report.find("verified_ops") == nullptr) return std::nullopt;
  Coverage coverage;
  for (const auto& [key, list] : coverage_lists) {
    for (const Json& name : report.at(key).array(key)) (coverage.*list).insert(name.text(key));
  }
  for (const auto& op : report.at("unverified_ops").object("unverified_ops"))
    coverage.unverified[op.first] = op.second.text("unverified_ops");
  for (const auto& way : report.at("ops_by_way").object("ops_by_way"))
    coverage.ops_by_way[way.first] = std::clamp<Index>(way.second.integer("ops_by_way"), 0, INT32_MAX);
  const Json* const pairs = report.find("sparse_pairs");
  if (pairs == nullptr) return coverage;
  const std::string key = "sparse_pairs";
  for (const Json& name : pairs->at("verified", key).array(key)) coverage.verified.insert(name.text(key));
  for (const Json& name : pairs->at("unreached", key).array(key)) coverage.unreached.insert(name.text(key));
  for (const Json& name : pairs->at("without_gradient", key).array(key))
    coverage.unverified[name.text(key)] = no_gradient;
  for (const auto& pair : pairs->at("unverified", key).object(key))
    coverage.unverified[pair.first] = pair.second.text(key);
  return coverage;
}

void Coverage::write(JsonOut& report) const {
  const Coverage ops = part_of(*this, false);
  for (const auto& [key, list] : coverage_lists) report[key] = ops.*list;
  report["unverified_ops"] = ops.unverified;
  report["ops_by_way"] = ops_by_way;
  Coverage pairs = part_of(*this, true);
  if (total_of(pairs) == 0) return;
  Names absent;
  std::erase_if(pairs.unverified, [&](const auto& pair) {
    return pair.second == no_gradient && absent.insert(pair.first).second;
  });
  report["sparse_pairs"] = {{"verified", pairs.verified},
                            {"without_gradient", absent},
                            {"unverified", pairs.unverified},
                            {"unreached", pairs.unreached}};
}

void Coverage::add(const Coverage& other) {
  for (const auto& [key, list] : coverage_lists)
    (this->*list).insert((other.*list).begin(), (other.*list).end());
  unverified.insert(other.unverified.begin(), other.unverified.end());
  for (const auto& [way, count] : other.ops_by_way) ops_by_way[way] += count;
}

std::string Coverage::render_text(bool verbose) const {
  std::string text =
      name_list("ops with a gradient that no suite covers", uncovered, true) +
      name_list("ops that no suite covers, and that may have a gradient", unclassified, verbose) +
      name_list("ops that the run ended too soon for", unreached, verbose);
  std::map<std::string, Names> by_reason;
  for (const auto& [op, reason] : unverified) by_reason[reason].insert(op);
  for (const auto& [reason, ops] : by_reason)
    text += name_list("not verified, as " + printable(reason), ops, true);
  for (const auto& [way, count] : ops_by_way)
    text += fmt::format("ops run under {}: {}\n", printable(way), count);
  if (verbose) text += name_list("verified", verified, true);
  const Coverage pairs = part_of(*this, true);
  if (total_of(pairs) > 0)
    text +=
        fmt::format("{} of {} pairs of a function and a sparse format verified, and {} have no gradient\n",
                    pairs.verified.size(), total_of(pairs), by_reason[no_gradient].size());
  const Coverage ops = part_of(*this, false);
  if (total_of(ops) == 0 && total_of(pairs) > 0) return text;
  return text + fmt::format("{} of {} ops verified\n", ops.verified.size(), total_of(ops));
}

}  // namespace gradcheck
