#pragma once

#include "checkers/diagnosis/symptom.h"
#include "fuzz/features.h"

namespace gradcheck {

/// What makes two failures the same fault, given that both cases are shrunk.
struct Cause {
  Cause(const Case& shrunk, const Outcome& outcome);

  /// Whether the two differ only in what shrinking may have failed to remove.
  [[nodiscard]] bool is_same_as(const Cause& other) const;
  /// Whether an unshrunk case with this failure has everything that the cause needs.
  [[nodiscard]] bool explains(const Cause& unshrunk) const;
  /// Whether it has the symptom, at least.
  [[nodiscard]] bool resembles(const Cause& unshrunk) const;
  /// Lower is worse: silently wrong numbers, then crashes and accepted indices, then loud errors,
  /// then whatever needs an empty tensor.
  [[nodiscard]] int rank() const;
  /// `gather/wrong_gradient-x-repeats-1a2b3c`. Unless it is to tell the cause from a namesake, it leaves out
  /// what one seed's case has and another's lacks.
  [[nodiscard]] std::string name(bool has_namesake) const;

  std::string op;
  std::vector<std::string> nodes;
  FindingKind kind;
  std::string symptom;
  std::string input;
  Features features;
  bool needs_history;
  bool is_unchecked_index;
};

}  // namespace gradcheck
