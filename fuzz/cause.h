#pragma once

#include "checkers/diagnosis/symptom.h"
#include "fuzz/features.h"

namespace gradcheck {

/// What makes two failures the same fault, given that both cases are shrunk.
struct Cause {
  Cause(const Case& shrunk, const Finding& finding);

  /// Whether the two differ only in what shrinking may have failed to remove.
  [[nodiscard]] bool is_same_as(const Cause& other) const;
  /// Whether an unshrunk case with this failure has everything that the cause needs.
  [[nodiscard]] bool explains(const Cause& unshrunk) const;
  /// Lower is worse: silently wrong numbers, then crashes and accepted indices, then loud errors,
  /// then whatever needs an empty tensor.
  [[nodiscard]] int rank() const;
  /// `gather/wrong_gradient-repeats-1a2b3c`
  [[nodiscard]] std::string name() const;

  std::string op;
  FindingKind kind;
  std::string symptom;
  Features features;
};

}  // namespace gradcheck
