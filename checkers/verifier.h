#pragma once

#include "checkers/options.h"
#include "checkers/oracle.h"
#include "checkers/targets/builtin.h"

namespace gradcheck {

/// Decides whether a subject's gradient has the right values, by the best means that its op and dtype
/// allow: the float64 reference, finite differences, or the target itself in a wider dtype.
class Verifier {
 public:
  Verifier(Session& session, const CheckOptions& options, std::uint64_t seed)
      : session_(session),
        options_(options),
        seed_(seed),
        reference_session_(reference_, session.deadline()) {}

  /// Holds the outputs against the reference, if the op has one, and keeps it for the gradients.
  /// May lower the subject's precision to what it really delivers.
  Assessment adopt_reference(Subject& subject);
  /// The same reference, for the subject's second order.
  void lift(const Subject& second, std::vector<Term> kinks);

  Assessment verify(const Subject& subject, const Trial& trial);
  /// Every Jacobian entry on its own. Call it after `verify` has passed.
  Assessment verify_every_entry(const Subject& subject, const Trial& trial);

  /// Null if the op is not in the catalogue, or the target is the reference.
  [[nodiscard]] const Oracle* reference() const { return reference_oracle_ ? &*reference_oracle_ : nullptr; }
  /// The subject in the widest dtype at hand.
  [[nodiscard]] const Subject& most_exact(const Subject& subject) const;
  /// The op library's view of a catalogue case, whatever the target.
  Oracle make_reference(const Subject& subject);

 private:
  Assessment by_differences(const Subject& subject, const Trial& trial,
                            std::optional<double> bias = {}) const;
  std::optional<Assessment> by_wider_dtype(const Subject& subject, const Trial& trial);

  Session& session_;
  const CheckOptions& options_;
  std::uint64_t seed_;
  BuiltinTarget reference_;
  Session reference_session_;
  std::optional<Oracle> reference_oracle_;
  std::optional<Case> wide_case_;
  std::optional<Oracle> wide_oracle_;
  std::vector<Term> skipped_;
};

}  // namespace gradcheck
