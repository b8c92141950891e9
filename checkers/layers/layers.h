#pragma once

#include "checkers/values/value_check.h"

// The layers of a check. Each reads what those before it have established, and returns what it adds.
// check.cpp lists them in their order.
namespace gradcheck {

struct CaseCheck {
  CaseCheck(Session& on, const Case& loaded, const CheckOptions& asked, DType target_accuracy)
      : session(on),
        checked(loaded),
        options(asked),
        seed(stable_hash(loaded.name, asked.seed)),
        accuracy(target_accuracy),
        values(on, loaded, asked, random_bits(seed, 1)) {}

  Session& session;
  const Case& checked;
  const CheckOptions& options;
  std::uint64_t seed;
  /// Results are no better than this, whatever their dtype.
  DType accuracy;
  ValueCheck values;
  Assessment so_far;

  std::optional<Subject> subject;  ///< From `check_forward` on.
  std::optional<Trial> given;      ///< For the spec's own dy, from `check_given_dy` on.
  /// The rest is from `check_presence` on. The base is for a dy of random signs and sizes.
  Trial base;
  std::optional<Trial> not_linear;
  std::optional<Finding> unrepeatable;
};

using Layer = Assessment (*)(CaseCheck&);

Assessment check_forward(CaseCheck& check);
Assessment check_expected_outputs(CaseCheck& check);
Assessment check_given_dy(CaseCheck& check);
Assessment check_presence(CaseCheck& check);
Assessment check_values(CaseCheck& check);
Assessment check_expected_gradients(CaseCheck& check);
Assessment check_linearity(CaseCheck& check);
Assessment check_subsets(CaseCheck& check);
Assessment check_layouts(CaseCheck& check);
Assessment check_second_order(CaseCheck& check);

/// The only layer of a case that expects an error. A target is held to what it documents for a bad
/// index; where it promises nothing, it must not silently read or write another element.
Assessment check_bad_input(CaseCheck& check);

/// Verifies a subject's gradient, in the mode that was asked for, and names the cause of what it finds.
Assessment verify_and_explain(CaseCheck& check, const Subject& subject, const Trial& trial);

/// The spec's dy as flat weights. Throws InputError if it does not fit the outputs.
Tensor given_weights(const Case& checked, const Subject& subject);

}  // namespace gradcheck
