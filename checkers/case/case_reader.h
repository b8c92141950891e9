#pragma once

#include <functional>

#include "checkers/case/case.h"
#include "checkers/case/family/size_expression.h"
#include "checkers/case/spec_file.h"
#include "checkers/case/tensor_files.h"

namespace gradcheck {

constexpr std::size_t max_graph_nodes = 1000;

struct ReadOptions {
  std::uint64_t seed = 0;
  std::optional<DType> dtype;  ///< For all float inputs.
  /// Whether the user's own file defines an op of this name, which is then never respelt.
  std::function<bool(const std::string&)> is_user_op = [](const std::string&) { return false; };
  /// False where a name says nothing about a function, as for one that is passed from Python.
  bool uses_catalogue = true;
  /// Whether a sparse input may have a pattern that is not valid.
  bool takes_bad_patterns = false;
  const HeldTensors* held = nullptr;
};

/// Makes a spec concrete, generating what it leaves open. Throws InputError, also for a case that its
/// op rejects when the spec expects no error.
Case read_case(const Spec& spec, const ReadOptions& options);

/// What makes one case of a family.
struct MemberChoice {
  Sizes sizes;
  std::uint64_t seed = 0;
  ValueStyle style = ValueStyle::plain;
};

/// The same for a spec that may have size names.
Case read_member(const Spec& spec, const ReadOptions& options, const MemberChoice& choice);

}  // namespace gradcheck
