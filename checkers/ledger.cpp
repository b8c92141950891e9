#include "checkers/ledger.h"

#include <numeric>

namespace gradcheck {

void Ledger::tally(const Outcome& outcome, Index step) {
  const auto move = [&](Index& count) { count = std::max<Index>(count + step, 0); };
  move(verdicts[static_cast<std::size_t>(outcome.verdict)]);
  if (outcome.verdict == Verdict::pass && outcome.is_empty) move(empty_passes);
  if (!outcome.bad_index.empty() && outcome.verdict <= Verdict::fail)
    move(outcome.was_refused ? refused : accepted);
}

void Ledger::enter(const Outcome& outcome) {
  tally(outcome, 1);
  if (outcome.verdict > Verdict::fail)
    add_reason(outcome.verdict, {outcome.reason.substr(0, outcome.reason.find('\n')), 1});
}

void Ledger::take_out(const Outcome& outcome) { tally(outcome, -1); }

void Ledger::add_reason(Verdict verdict, const Reason& reason) {
  Reason& known = reasons[{verdict, general_form(reason.example)}];
  // The least, so that the order of threads and shards does not show.
  if (known.count == 0 || reason.example < known.example) known.example = reason.example;
  known.count += reason.count;
}

void Ledger::add(const Ledger& other) {
  for (std::size_t v = 0; v < verdicts.size(); ++v) verdicts[v] += other.verdicts[v];
  for (const auto& [key, reason] : other.reasons) add_reason(key.first, reason);
  empty_passes += other.empty_passes;
  refused += other.refused;
  accepted += other.accepted;
}

Index Ledger::total() const { return std::reduce(verdicts.begin(), verdicts.end()); }

std::string general_form(std::string_view text) {
  const auto is_of_a_word = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
  };
  std::string form;
  text = text.substr(0, text.find('\n'));
  for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
    end = at + 1;
    if (text[at] == '[') end = std::min(text.find(']', at), text.size());
    while (is_of_a_word(text[at]) && end < text.size() && is_of_a_word(text[end])) ++end;
    const std::string_view word = text.substr(at, end - at);
    if (std::isalpha(static_cast<unsigned char>(word[0])) != 0 && word != "inf" && word != "nan")
      form.append(word).push_back(' ');
  }
  return form;
}

}  // namespace gradcheck
