#pragma once

#include "checkers/targets/builtin.h"
#include "checkers/values/counterpart/counterpart_case.h"
#include "checkers/values/counterpart/excess.h"
#include "checkers/values/counterpart/trials.h"

namespace gradcheck {

/// The function that a spec's `reference` or `surrogate` names, in the widest dtype that it has, at the same
/// rounded inputs. An op is held to it within what rounding can do to this computation at these inputs.
class Counterpart {
 public:
  enum class Role { reference, surrogate };
  /// Verifies a subject's gradient against its own forward pass.
  using Differences = std::function<Assessment(const Subject&, const Trial&)>;

  /// The case must outlive it. Throws InputError if the name stands for no op.
  Counterpart(Session& session, const Case& checked, const CheckOptions& options, Role role,
              Differences differences, std::uint64_t seed);

  /// If a float64 op agrees only as a float32 one would, the subject is marked as that.
  Assessment compare_outputs(Subject& tested);
  /// `is_main` adds other kinds of dy, and says in notes how accurate the op is.
  Assessment compare_gradients(const Subject& tested, const Trial& trial, bool is_main);
  /// From now on, subjects are the gradients of those so far. False if it has none to compare them with.
  bool turn_to_second_order();

  /// The counterpart of the subject whose gradients were compared.
  [[nodiscard]] const Subject& twin() const { return *exact_; }
  /// The same, if it has a gradient of its own.
  [[nodiscard]] const Subject* exact() const { return exact_ && has_gradient_ ? &*exact_ : nullptr; }

 private:
  struct Judged {
    Assessment assessment;
    std::vector<Field> fields;
  };

  [[nodiscard]] Session& home() { return own_session_ ? *own_session_ : session_; }
  /// What `work` returns, or the doubt that a failure of the counterpart amounts to.
  Assessment guarded(const std::function<Assessment()>& work);
  Subject twin_of(const Subject& tested);
  /// The counterpart's results in the op's own dtype. Empty if it does not run in that.
  Tensors plain_results(const Subject& tested, const Tensor& weights);
  std::vector<Field> fields_of(const Subject& tested, const Centre& centre, const Tensors& got,
                               const Tensors& plain);

  Assessment judge_outputs(const Subject& tested, const Subject& exact);
  void verify_own_gradient(const Subject& exact, bool may_spot_check);
  Assessment judge_gradients(const Subject& tested, const Subject& exact, const Trial& trial, bool is_main);
  Judged judge_gradient(const Subject& tested, const Subject& exact, const Trial& trial,
                        const Tensors& plain);
  Assessment by_own_gradient(const Subject& tested, const Subject& exact,
                             const std::vector<TellingTrial>& trials, bool is_main);
  Assessment by_probes(const Subject& tested, const Subject& exact, const std::vector<TellingTrial>& trials,
                       bool is_main);
  /// `place` is -1 for an output.
  void explain(Finding& finding, const Subject& tested, const Field& field, const Excess& excess, int place);
  bool agrees_on(const Case& variant, const Subject& tested, const Tensor& weights);

  Session& session_;
  const Case& case_;
  CheckOptions options_;
  Role role_;
  std::string key_;
  std::string name_;
  std::string title_;  ///< `the reference plain_norm`
  Differences differences_;
  std::uint64_t seed_;
  CounterpartCase found_;
  std::optional<Case> wide_;
  std::unique_ptr<Target> own_target_;
  std::optional<Session> own_session_;
  DType inner_ = DType::float64;
  bool is_second_order_ = false;
  /// What is known of the counterpart's own gradient, once that has been verified.
  std::optional<Assessment> standing_;
  bool has_gradient_ = false;
  bool is_wrong_ = false;
  bool is_spot_checked_ = false;
  std::optional<Subject> exact_;
  Tensor main_outputs_;  ///< Of the subject that a pass rests on.
  std::vector<std::string> accuracy_notes_;
};

}  // namespace gradcheck
