#pragma once

#include "checkers/layers/layers.h"

// For layers that make calls which must give the gradient that was verified. A difference is only a
// lead: the variant is then verified in its own right.
namespace gradcheck {

/// The entry at which `a` and `scale * b` differ most, if they do by more than two runs may.
std::optional<Term> find_difference(const Subject& subject, const Claims& a, const Claims& b,
                                    double scale = 1);
std::optional<Index> find_output_difference(const Subject& subject, const Tensor& outputs);

/// A finding that `variant` gave `outputs`, which differ from those of `subject` at `flat`.
Finding changed_output(const Subject& subject, const Subject& variant, const Tensor& outputs, Index flat);

/// Verifies a variant that has given a lead.
Assessment follow_lead(CaseCheck& check, const Subject& variant, const Trial& trial);
/// Verifies the variant if its gradient is not the expected one.
Assessment verify_if_different(CaseCheck& check, const Subject& variant, const Trial& expected);

Claims operator+(const Claims& a, const Claims& b);

/// Whether a way that needs the target's help is to be run. One that the target lacks is noted.
bool can_run(CaseCheck& check, Way way);

/// Runs a variant's check, and names the circumstance in whatever it finds or doubts. `when` completes
/// "wrong when".
Assessment under(std::optional<Way> way, const std::string& when, const std::function<Assessment()>& work);

}  // namespace gradcheck
