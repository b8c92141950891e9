#pragma once

#include "checkers/verifier.h"

// Calls that must give the same gradient as the one that was verified. A difference is only a lead:
// the variant is then verified in its own right.
namespace gradcheck {

/// The gradient for scaled copies of the weights.
class Linearity {
 public:
  Linearity(const Subject& subject, const Trial& base);

  /// Scaled calls that agree also show that the backward pass is repeatable.
  [[nodiscard]] bool holds() const { return !offender_; }
  [[nodiscard]] Assessment judge(Verifier& verifier) const;

 private:
  const Subject& subject_;
  std::optional<Trial> offender_;
};

/// `outputs` come from a second forward pass.
std::optional<Finding> check_repeatable(const Subject& subject, const Trial& base, const Tensor& outputs,
                                        bool repeat_backward);

Assessment check_subsets(const Subject& subject, const Trial& base, Verifier& verifier);
Assessment check_layouts(const Subject& subject, const Trial& base, Verifier& verifier);

}  // namespace gradcheck
