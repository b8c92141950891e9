#include "tool/report/faults.h"

#include <algorithm>
#include <cmath>

#include "checkers/diagnosis/symptom.h"

namespace gradcheck {
namespace {

bool was_sought(const Finding& finding) { return !finding.places.empty() || !finding.unplaced.empty(); }

double size_of_error(const Finding* finding) {
  if (!finding->entry || !std::isfinite(finding->entry->got)) return HUGE_VAL;
  const Mismatch& entry = *finding->entry;
  const double share = finding->share.value_or(std::abs(entry.got - entry.expected) /
                                               std::max(std::abs(entry.got), std::abs(entry.expected)));
  return std::isnan(share) ? 0 : share;
}

bool share_a_cause(const Finding& a, const Finding& b) {
  if (!was_sought(a) || a.way != b.way || a.order != b.order || a.unplaced != b.unplaced) return false;
  if (a.places.empty() || b.places.empty())
    return a.places.size() == b.places.size() && symptom_of(a) == symptom_of(b);
  return a.places[0].is_same_line(b.places[0]);
}

bool holds_line(const std::vector<Place>& places, const Place& wanted) {
  return std::ranges::any_of(places, [&](const Place& place) { return place.is_same_line(wanted); });
}

}  // namespace

std::vector<Fault> faults_of(const Outcome& outcome) {
  std::vector<const Finding*> findings;
  for (const Finding& finding : outcome.findings) findings.push_back(&finding);
  if (std::ranges::any_of(outcome.findings, was_sought))
    std::ranges::stable_sort(findings, std::greater<>(), size_of_error);
  std::vector<Fault> faults;
  std::vector<Place> shown;
  for (const Finding* finding : findings) {
    const auto known = std::ranges::find_if(
        faults, [&](const Fault& fault) { return share_a_cause(*fault.findings[0], *finding); });
    if (known != faults.end()) {
      known->findings.push_back(finding);
      continue;
    }
    Fault& fault = faults.emplace_back(Fault{{finding}, {}});
    for (const Place& place : finding->places) {
      fault.places.push_back(place);
      shown.push_back(place);
      if (!place.is_in_library) break;
    }
  }
  // A fault that is nowhere the largest joins the first that it was found with.
  for (Fault& fault : faults) {
    for (const Finding* finding : fault.findings) {
      for (const Place& place : finding->places) {
        if (holds_line(shown, place)) continue;
        fault.places.push_back(place);
        shown.push_back(place);
      }
    }
  }
  return faults;
}

std::vector<Place> lines_to_mark(const Outcome& outcome) {
  std::vector<Place> lines;
  for (const Fault& fault : faults_of(outcome)) {
    for (const Place& place : fault.places) {
      if (!place.is_in_library && !holds_line(lines, place)) lines.push_back(place);
    }
  }
  if (lines.empty()) lines.push_back({outcome.file, outcome.line, outcome.op, ""});
  return lines;
}

}  // namespace gradcheck
