#pragma once

#include "checkers/options.h"
#include "checkers/targets/builtin.h"
#include "checkers/values/wide_twin.h"

namespace gradcheck {

class Counterpart;

/// Decides whether a subject's gradient has the right values, by the best means that its op and dtype
/// allow: the spec's surrogate or reference, the op library, finite differences, or the target itself in a
/// wider dtype.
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

  /// Holds the outputs to the spec's `reference`. It may lower the subject's precision.
  Assessment compare_with_named_reference(Subject& subject);

  /// `is_main` for the trial that a pass rests on, and not one that follows a lead.
  Assessment verify(const Subject& subject, const Trial& trial, bool is_main = false);
  /// Every Jacobian entry on its own. Call it after `verify` has passed.
  Assessment verify_every_entry(const Subject& subject, const Trial& trial);

  /// Null if the op is not in the catalogue, or the target is the reference.
  [[nodiscard]] const WideTwin* reference() const { return reference_ ? &*reference_ : nullptr; }
  /// Whether gradients are held to the spec's `surrogate` or `reference`.
  [[nodiscard]] bool has_counterpart() const;
  /// The subject in the widest dtype at hand.
  [[nodiscard]] const Subject& most_exact(const Subject& subject) const;

 private:
  std::shared_ptr<Counterpart> make_counterpart(bool is_surrogate);
  Assessment by_counterpart(const Subject& subject, const Trial& trial, bool is_main);
  Assessment by_own_means(const Subject& subject, const Trial& trial, bool is_main);
  [[nodiscard]] Assessment compare_for_ones(const Subject& subject) const;
  Assessment by_differences(const Subject& subject, const Trial& trial, double bias = 0) const;
  /// The target itself in a wider dtype, if it runs there and gives the same outputs. Throws CallFailed.
  std::optional<WideTwin> make_own_twin(DType dtype, const Subject& subject);
  /// The wider dtype's verdict, if it is clear, for a float32 gradient that is close to the one there.
  std::optional<Assessment> by_closeness(const Subject& subject, const Trial& trial);
  std::optional<Assessment> by_wider_dtype(const Subject& subject, const Trial& trial);
  std::optional<Assessment> by_twin_in(DType dtype, const Subject& subject, const Trial& trial);
  /// A verdict in float32 without differences there, if the wider dtype gives one.
  std::optional<Assessment> by_wider_dtype_alone(const Subject& subject, const Trial& trial);

  Session& session_;
  const Case& case_;
  const CheckOptions& options_;
  std::uint64_t seed_;
  BuiltinTarget library_;
  Session library_session_;
  std::optional<WideTwin> reference_;
  std::map<DType, std::optional<Case>> wide_cases_;
  bool dies_when_wide_ = false;
  std::optional<WideTwin> own_twin_;
  std::vector<Term> skipped_;
  std::shared_ptr<Counterpart> named_reference_;
  std::shared_ptr<Counterpart> counterpart_;  ///< The one for gradients.
  bool has_outrun_counterpart_ = false;       ///< At second order, for one without a backward pass.
};

}  // namespace gradcheck
