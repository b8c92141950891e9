#pragma once

#include "checkers/options.h"
#include "checkers/values/compare/comparison.h"

namespace gradcheck {

/// The one route to a verdict on a gradient's values: find an oracle, verify it by differences, and compare
/// the op with it. An op with no oracle, as in float64, is verified by differences itself.
class ValueCheck {
 public:
  ValueCheck(Session& session, const Case& checked, const CheckOptions& options, std::uint64_t seed)
      : session_(session), case_(checked), options_(options), seed_(seed) {}

  /// Holds the outputs to the spec's `reference`, or else to the catalogue, which becomes the oracle. It may
  /// lower the subject's precision.
  Assessment compare_outputs(Subject& subject);
  /// For a target that follows another convention than the catalogue.
  void forget_oracle() { oracle_.reset(); }
  /// The op library's view of a catalogue case, whatever the target.
  const Subject& in_library(const Subject& subject) { return library().twin_of(subject); }

  /// Whether there is an oracle, and the outputs of another call of the subject are a rounding of its own.
  bool oracle_admits_outputs(const Subject& subject, const Subject& again);

  /// `is_main` for the trial that a pass rests on, and not one that follows a lead.
  Assessment verify(const Subject& subject, const Trial& trial, bool is_main = false);
  /// Every Jacobian entry on its own. Call it after `verify` has passed.
  Assessment verify_every_entry(const Subject& subject, const Trial& trial);
  /// From now on, the subject is the gradient of the one so far. Elements in `skipped` are left alone.
  void turn_to_second_order(const Subject& subject, std::vector<Term> skipped);

  [[nodiscard]] bool has_oracle() const { return oracle_ != nullptr; }
  [[nodiscard]] bool follows_catalogue() const { return oracle_ && oracle_->kin == Kin::catalogue; }
  /// Whether gradients are held to the spec's `surrogate` or `reference`.
  [[nodiscard]] bool has_named_oracle() const { return oracle_ && oracle_->kin == Kin::named; }
  /// The subject in the widest dtype at hand.
  [[nodiscard]] const Subject& most_exact(const Subject& subject) const { return exact_ ? *exact_ : subject; }
  /// The subject with what has been learnt of its rounding: a narrower dtype inside, or a solver's error.
  [[nodiscard]] Subject as_measured(Subject subject) const;

 private:
  /// What is known of the oracle's own gradient.
  struct Trust {
    Assessment assessment;
    bool has_gradient = true;
    bool is_wrong = false;
    bool is_spot_checked = false;
  };

  static constexpr double tf32_accuracy = 2e-4;
  static constexpr const char* tf32_advice =
      R"(the outputs are as far off as TF32 products, or float16 inside, would make them; if that is meant, give "accuracy": 2e-4)";

  Oracle& library();
  /// What `work` returns, or the doubt that a failure of the oracle amounts to.
  Assessment guarded(Oracle& oracle, const std::function<Assessment()>& work);

  bool has_outputs_of(Oracle& oracle, const Subject& subject);
  bool agrees_as_tf32(Oracle& oracle, Subject subject);
  Assessment find_oracle(const Subject& subject);
  Assessment try_own_oracle(const Subject& subject, DType dtype, bool widens);

  Assessment by_differences(const Subject& subject, const Trial& trial, std::optional<DType> serves = {},
                            const std::function<bool()>& gives_way = {});
  Assessment allowing_for_a_solver(const Subject& subject, const Trial& trial, std::optional<DType> serves,
                                   const std::function<bool()>& gives_way);
  [[nodiscard]] bool is_verified(const Subject& exact, const Trial& wide) const;
  Trust verify_oracle(const Subject& subject, const Subject& exact, const Trial& wide, bool may_spot_check);

  Assessment with_oracle(const Subject& subject, const Trial& trial, bool is_main);
  Assessment compare_gradients(Comparison& comparison, const Subject& subject, const Trial& trial,
                               const Claims& truth, bool is_main);
  Assessment compare_by_probes(Comparison& comparison, const Subject& subject, const Trial& trial,
                               bool is_main);
  Assessment without_oracle(const Subject& subject, const Trial& trial);
  void blame_range(Finding& finding, const Subject& subject);

  Session& session_;
  const Case& case_;
  const CheckOptions& options_;
  std::uint64_t seed_;
  std::shared_ptr<Oracle> library_;
  std::shared_ptr<Oracle> oracle_;
  /// Those that were tried. The session may still have their cases loaded.
  std::vector<std::shared_ptr<Oracle>> tried_;
  bool has_searched_ = false;
  bool may_be_tf32_ = false;  ///< Only that keeps the op in float64 from being the oracle.
  bool is_second_order_ = false;
  std::optional<Trust> trust_;  ///< Of a named oracle, which is verified once.
  std::optional<Subject> exact_;
  Trial verified_;       ///< The last of `exact_` that differences have passed.
  Tensor main_outputs_;  ///< Of the subject that the oracle was found for.
  std::vector<Term> skipped_;
  double solver_error_ = 0;
};

}  // namespace gradcheck
