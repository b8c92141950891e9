#include "checkers/diagnosis/symptom.h"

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

}  // namespace gradcheck
