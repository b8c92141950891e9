#pragma once

#include "checkers/values/compare/noise.h"

namespace gradcheck {

/// A function that says what an op's results should be: in a wider dtype, at the same rounded inputs.
/// The case must outlive it.
class Oracle {
 public:
  /// What the spec's `reference` or `surrogate` names. Throws InputError if that is no op.
  static std::unique_ptr<Oracle> named(Session& session, const Case& checked, const CheckOptions& options,
                                       const std::string& key, const std::string& name);
  static std::unique_ptr<Oracle> from_catalogue(Session& session, const Case& checked,
                                                const CheckOptions& options);
  /// The op itself on inputs of `dtype`. If `widens`, the target makes the op's own casts wide too.
  static std::unique_ptr<Oracle> own(Session& session, const Case& checked, DType dtype, bool widens);

  /// Its counterpart of a subject. Throws CallFailed if it does not run.
  const Subject& twin_of(const Subject& tested);
  /// The same, made to take the side of each kink that the op takes in its own dtype, if the target can.
  std::optional<Subject> guided_twin_of(const Subject& tested);
  /// A named oracle in the op's own dtype, if it runs in that.
  std::optional<Subject> plain_twin_of(const Subject& tested);

  /// The dtype that it really computes in. Call `twin_of` first.
  DType arithmetic();
  /// The narrowest dtype that the op's values pass through, where the target can see that.
  DType narrowest_in_op();
  /// Whether it is the op library, which the project's own tests verify, or the identity.
  [[nodiscard]] bool is_trusted() const { return own_target_ != nullptr; }

  Kin kin;
  std::string name;
  std::string title;  ///< `the reference plain_norm`
  /// Known once `narrowest_in_op` has been asked.
  std::optional<DType> narrowest;
  bool has_failed = false;

 private:
  Oracle(Session& session, Case called, Kin relation, std::string its_title)
      : kin(relation), title(std::move(its_title)), session_(session), called_(std::move(called)) {}

  void run_on(std::unique_ptr<Target> target, const CheckOptions& options);
  [[nodiscard]] Session& home() { return own_session_ ? *own_session_ : session_; }
  Subject load_in(DType dtype, const Subject& tested);

  Session& session_;
  Case called_;  ///< In the dtypes of the op.
  std::vector<DType> dtypes_{DType::float64};
  std::optional<Case> wide_;
  std::unique_ptr<Target> own_target_;
  std::optional<Session> own_session_;
  FunctionPointer twinned_;
  std::optional<Subject> twin_;
  std::optional<DType> arithmetic_;
};

}  // namespace gradcheck
