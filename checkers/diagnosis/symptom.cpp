#include "checkers/diagnosis/symptom.h"

#include <cmath>

#include "checkers/case/spellings.h"

namespace gradcheck {

std::string symptom_of(const Finding& finding) {
  std::string symptom = fmt::format("{} at order {}", name_of(finding.kind), finding.order);
  if (finding.kind == FindingKind::accepted_bad_index)
    return symptom + (finding.witness && finding.witness->request.order() > 0 ? " in backward" : "");
  if (finding.way) symptom += fmt::format(" under {}", name_of(*finding.way));
  if (finding.mistake == Mistake::invalid_subgradient && finding.witness && finding.witness->terms.size() > 1)
    return symptom + " at a tie";
  if (!is_loud(finding.kind) && finding.kind != FindingKind::crash) return symptom;
  // Words only, from outside brackets and braces: what is left once the sizes and dtypes are gone.
  constexpr std::size_t enough = 110;
  int depth = 0;
  std::string word;
  for (const char c : finding.message + " ") {
    depth =
        std::max(0, depth + static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}'));
    if (depth == 0 && (std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_')) {
      word += c;
      continue;
    }
    const bool is_plain = word.size() > 1 && word.find_first_of("0123456789") == std::string::npos &&
                          !parse_dtype(squashed(word)) && word != "NaN" && word != "undefined";
    if (is_plain && symptom.size() < enough) symptom += " " + word;
    word.clear();
  }
  return symptom;
}

bool shows_unchecked_index(const Outcome& failed) {
  using enum FindingKind;
  constexpr std::array kinds{accepted_bad_index, crash,         timeout,
                             wrong_forward,      mutates_input, nondeterministic};
  return !failed.bad_index.empty() && std::ranges::count(kinds, failed.findings[0].kind) > 0;
}

std::string symptom_of(const Outcome& failed) {
  return shows_unchecked_index(failed) ? "a bad index in " + failed.bad_index
                                       : symptom_of(failed.findings[0]);
}

std::optional<double> error_in(const Finding& finding) {
  const std::optional<Mismatch>& entry = finding.jacobian ? finding.jacobian : finding.entry;
  if (!entry || finding.kind == FindingKind::nondeterministic) return std::nullopt;
  const double share =
      finding.share.value_or(std::abs(entry->got - entry->expected) / std::abs(entry->expected));
  return share < 1 ? share : 1;
}

}  // namespace gradcheck
