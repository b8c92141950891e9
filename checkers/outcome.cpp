#include "checkers/outcome.h"

namespace gradcheck {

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
  add_doubt(std::move(other.doubt));
  if (other.resolution) limit_resolution(*other.resolution);
  for (std::string& note : other.notes) add_note(std::move(note));
}

}  // namespace gradcheck
