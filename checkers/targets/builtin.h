#pragma once

#include <mutex>

#include "checkers/targets/target.h"

namespace gradcheck {

/// The op library as a target.
class BuiltinTarget : public Target {
 public:
  const TargetInfo& info() override;
  Loaded load(const Case& loaded) override;
  std::vector<Answer> run(const Request& request) override;

 private:
  struct Tape {
    Tensors inputs;
    Tensors outputs;
  };

  [[nodiscard]] Tape record_tape(Tensors inputs) const;
  const Tape& base_tape();
  [[nodiscard]] Tensors forward_in_place(Tensors& scratch, const Point& point) const;
  void differentiate(const Request& request, const Query& query, Answer& answer);

  const Case* case_ = nullptr;
  std::mutex mutex_;
  std::optional<Tape> base_;  ///< Gradients at the case's own inputs share one forward pass.
};

}  // namespace gradcheck
