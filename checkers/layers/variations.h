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

/// Whether an output has changed grossly, and far beyond what rounding the inputs can do. Less may come from
/// another kernel's rounding.
bool is_gross(const CaseCheck& check, const Tensor& outputs, Index flat);
bool is_random(const Subject& subject);
/// Takes the variant as a function of its own.
std::vector<Finding> verify_by_itself(CaseCheck& check, const Subject& variant);
/// A second point, this share of the way to other elements' values.
Point companion_of(const Subject& subject, double share, std::uint64_t seed);
/// A second point that the op takes, with finite outputs of the same shapes.
std::optional<Point> find_companion(const Subject& subject, std::uint64_t seed);

/// Whether some of the tensors would lie differently in this layout.
bool have_view(const Tensors& tensors, Layout layout);
/// The sets of places whose gradients are asked for on their own.
std::vector<std::vector<int>> subsets_of(const Subject& subject);
/// Whether one tensor can stand for the inputs at two places.
bool can_alias(const CaseCheck& check, int first, int second);

Claims operator+(const Claims& a, const Claims& b);

/// Whether a way that needs the target's help is to be run. One that the target lacks is noted.
bool can_run(CaseCheck& check, Way way);

/// Runs a variant's check, and names the circumstance in whatever it finds or doubts. `when` completes
/// "wrong when".
Assessment under(std::optional<Way> way, const std::string& when, const std::function<Assessment()>& work);
/// The same for one form of an optional way. Where the framework has no rule for it, that is a note, unless
/// the way was named and this form `needs_rule`. The way counts as run once such a form has been.
Assessment under_optional(CaseCheck& check, Way way, const std::string& when, bool needs_rule,
                          const std::function<Assessment()>& work);

}  // namespace gradcheck
