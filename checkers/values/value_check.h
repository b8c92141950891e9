#pragma once

#include "checkers/options.h"
#include "checkers/targets/builtin.h"
#include "checkers/values/wide_twin.h"

namespace gradcheck {

/// Decides whether a subject's gradient has the right values, by the best means that its op and dtype
/// allow: the float64 reference, finite differences, or the target itself in a wider dtype.
class ValueCheck {
 public:
  ValueCheck(Session& session, const Case& checked, const CheckOptions& options, std::uint64_t seed)
      : session_(session),
        case_(checked),
        options_(options),
        seed_(seed),
        library_session_(library_, options) {}

  /// The op library's view of a catalogue case, whatever the target.
  WideTwin make_reference(const Subject& subject);
  /// From now on, gradients are held to this reference.
  void adopt(WideTwin reference) { reference_.emplace(std::move(reference)); }
  /// From now on, the subject is another function of the same case. Elements in `skipped` are left alone.
  void turn_to(const Subject& subject, std::vector<Term> skipped);

  Assessment verify(const Subject& subject, const Trial& trial);
  /// Every Jacobian entry on its own. Call it after `verify` has passed.
  Assessment verify_every_entry(const Subject& subject, const Trial& trial);

  /// Null if the op is not in the catalogue, or the target is the reference.
  [[nodiscard]] const WideTwin* reference() const { return reference_ ? &*reference_ : nullptr; }
  /// The subject in the widest dtype at hand.
  [[nodiscard]] const Subject& most_exact(const Subject& subject) const;

 private:
  Assessment by_differences(const Subject& subject, const Trial& trial, double bias = 0) const;
  /// The target itself in its widest dtype, if it runs there and gives the same outputs. Throws CallFailed.
  std::optional<WideTwin> make_own_twin(const Subject& subject);
  /// The wider dtype's verdict, if it is clear, for a float32 gradient that is close to the one there.
  std::optional<Assessment> by_closeness(const Subject& subject, const Trial& trial);
  std::optional<Assessment> by_wider_dtype(const Subject& subject, const Trial& trial);
  /// A verdict in float32 without differences there, if the wider dtype gives one.
  std::optional<Assessment> by_wider_dtype_alone(const Subject& subject, const Trial& trial);

  Session& session_;
  const Case& case_;
  const CheckOptions& options_;
  std::uint64_t seed_;
  BuiltinTarget library_;
  Session library_session_;
  std::optional<WideTwin> reference_;
  std::optional<Case> wide_case_;
  bool dies_when_wide_ = false;
  std::optional<WideTwin> own_twin_;
  std::vector<Term> skipped_;
};

}  // namespace gradcheck
