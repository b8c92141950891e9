#pragma once

#include "checkers/outcome.h"

namespace gradcheck {

/// The account of a run: each case that ran is entered once, and one with no verdict with its reason.
struct Ledger {
  struct Reason {
    std::string example;
    Index count = 0;
  };

  void enter(const Outcome& outcome);
  /// For a case that is listed by itself after all.
  void take_out(const Outcome& outcome);
  void add_reason(Verdict verdict, const Reason& reason);
  void add(const Ledger& other);
  [[nodiscard]] Index count(Verdict verdict) const { return verdicts[static_cast<std::size_t>(verdict)]; }
  [[nodiscard]] Index total() const;

  std::array<Index, 4> verdicts{};
  /// By verdict and `general_form`.
  std::map<std::pair<Verdict, std::string>, Reason> reasons;
  Index empty_passes = 0;
  Index refused = 0;  ///< Of the cases with a bad index.
  Index accepted = 0;

 private:
  void tally(const Outcome& outcome, Index step);
};

/// The first line of a reason or a note without its numbers and subscripts, which is what alike ones share.
std::string general_form(std::string_view text);

}  // namespace gradcheck
