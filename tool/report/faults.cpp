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

/// One line, with the user's line after it if it is a library's.
std::vector<Place> fault_at(std::vector<Place>::const_iterator first,
                            std::vector<Place>::const_iterator end) {
  const auto last = std::find_if(first, end, [](const Place& place) { return !place.is_in_library; });
  return {first, last == end ? end : last + 1};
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
    faults.push_back({{finding}, fault_at(finding->places.begin(), finding->places.end())});
    shown.insert(shown.end(), faults.back().places.begin(), faults.back().places.end());
  }
  // A fault that is nowhere the largest takes over a finding that another can spare, or else joins that
  // other.
  for (std::size_t k = 0; k < faults.size(); ++k) {
    for (std::size_t f = 1; f < faults[k].findings.size(); ++f) {
      const Finding* const finding = faults[k].findings[f];
      const auto fresh =
          std::ranges::find_if(finding->places, [&](const Place& p) { return !holds_line(shown, p); });
      if (fresh == finding->places.end()) continue;
      const Fault own{{finding}, fault_at(fresh, finding->places.end())};
      shown.insert(shown.end(), own.places.begin(), own.places.end());
      faults[k].findings.erase(faults[k].findings.begin() + static_cast<Index>(f--));
      faults.push_back(own);
    }
  }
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
