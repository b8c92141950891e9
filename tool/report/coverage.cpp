#include "tool/report/coverage.h"

#include <fmt/ranges.h>

#include "tool/report/escape.h"

namespace gradcheck {
namespace {

constexpr std::array<std::pair<const char*, Coverage::Names Coverage::*>, 4> coverage_lists{
    {{"verified_ops", &Coverage::verified},
     {"unreached_ops", &Coverage::unreached},
     {"uncovered_ops", &Coverage::uncovered},
     {"unclassified_ops", &Coverage::unclassified}}};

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
  return coverage;
}

void Coverage::write(JsonOut& report) const {
  for (const auto& [key, list] : coverage_lists) report[key] = this->*list;
  report["unverified_ops"] = unverified;
  report["ops_by_way"] = ops_by_way;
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
  return text + fmt::format("{} of {} ops verified\n", verified.size(),
                            verified.size() + unverified.size() + unreached.size());
}

}  // namespace gradcheck
