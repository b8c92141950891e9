#include "checkers/outcome.h"

namespace gradcheck {

Assessment Assessment::of(std::optional<Finding> finding) {
  Assessment result;
  if (finding) result.findings.push_back(std::move(*finding));
  return result;
}

Verdict Assessment::verdict() const {
  if (!findings.empty()) return Verdict::fail;
  if (!unsupported.empty()) return Verdict::unsupported;
  return doubt.empty() ? Verdict::pass : Verdict::inconclusive;
}

void Assessment::add_doubt(std::string reason) {
  if (doubt.empty()) doubt = std::move(reason);
}

void Assessment::add_note(std::string note) {
  if (std::ranges::find(notes, note) == notes.end()) notes.push_back(std::move(note));
}

void Assessment::limit_resolution(Resolution other) {
  if (!resolution || other.value > resolution->value) resolution = other;
}

void Assessment::absorb(Assessment other) {
  std::move(other.findings.begin(), other.findings.end(), std::back_inserter(findings));
  if (other.is_final && !other.doubt.empty()) doubt.clear();  // Why the check stopped matters most.
  add_doubt(std::move(other.doubt));
  if (unsupported.empty()) unsupported = std::move(other.unsupported);
  is_final = is_final || other.is_final;
  if (other.resolution) limit_resolution(*other.resolution);
  for (std::string& note : other.notes) add_note(std::move(note));
}

}  // namespace gradcheck
