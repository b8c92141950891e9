#pragma once

#include "checkers/targets/target.h"

namespace gradcheck {

/// The oracle `identity`: each float output is the first input of its shape that no earlier one took.
class IdentityTarget : public Target {
 public:
  /// `outputs` are those of the op. Throws InputError, about `key`, if one has no such input.
  IdentityTarget(const Case& checked, Tensors outputs, const std::string& key);

  const TargetInfo& info() override { return info_; }
  Loaded load(const Case& loaded) override;
  std::vector<Answer> run(const Request& request) override;

 private:
  [[nodiscard]] Answer answer(const Request& request, const Query& query) const;

  TargetInfo info_;
  Tensors outputs_;
  std::vector<int> sources_;  ///< The input of each output, or -1 for one of integers.
  const Case* case_ = nullptr;
};

}  // namespace gradcheck
