#pragma once

#include <memory>

#include "checkers/function/session.h"

namespace gradcheck {

class Subject;

/// The function under test: tensors to tensors, with claimed derivatives. A case on its target is
/// one, and every other way of looking at an op wraps it. Requests go down and answers come up.
class Function {
 public:
  virtual ~Function() = default;

  /// Answers `Mode::values` and `Mode::pullback`, and other modes if it can. Throws what Session::run throws.
  [[nodiscard]] virtual std::vector<Answer> run(Request request) const = 0;
  /// In one round trip, and while the caller does other things, where that can be done.
  [[nodiscard]] virtual Later<Replies> start(Plan plan) const {
    return [this, plan = std::move(plan)]() mutable {
      Replies replies;
      for (Request& request : plan) replies.push_back(run(std::move(request)));
      return replies;
    };
  }
  /// Restates a call of this function as the call that the target gets.
  virtual void restate(Witness& witness) const = 0;
  /// The same function at the same values, on another target or in another dtype.
  [[nodiscard]] virtual Subject twin(Session& session, const Case& other) const = 0;
  [[nodiscard]] virtual Session& session() const = 0;
};

using FunctionPointer = std::shared_ptr<const Function>;

/// Passes everything on. A wrapper overrides what it changes.
class Wrapper : public Function {
 public:
  explicit Wrapper(FunctionPointer inner) : inner_(std::move(inner)) {}

  [[nodiscard]] std::vector<Answer> run(Request request) const override {
    return inner_->run(std::move(request));
  }
  void restate(Witness& witness) const override { inner_->restate(witness); }
  [[nodiscard]] Subject twin(Session& session, const Case& other) const override;
  [[nodiscard]] Session& session() const override { return inner_->session(); }

 protected:
  [[nodiscard]] const Function& inner() const { return *inner_; }

 private:
  FunctionPointer inner_;
};

}  // namespace gradcheck
