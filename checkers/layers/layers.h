#pragma once

#include "checkers/values/value_check.h"

// The layers of a check. Each reads what those before it have established, and returns what it adds.
// check.cpp lists them in their order.
namespace gradcheck {

struct CaseCheck;
using Layer = Assessment (*)(CaseCheck&);

struct CaseCheck {
  CaseCheck(Session& on, const Case& loaded, const CheckOptions& asked, DType target_accuracy)
      : session(on),
        checked(loaded),
        options(asked),
        seed(loaded.probe_seed(asked.seed)),
        accuracy(target_accuracy),
        values(on, loaded, asked, random_bits(seed, 1)) {}

  [[nodiscard]] bool skips(Way way) const {
    return options.skipped.contains(way) || checked.skipped.contains(way);
  }

  [[nodiscard]] bool asks_for(Way way) const {
    return options.ways.includes(way) || checked.ways.includes(way);
  }
  [[nodiscard]] bool insists_on(Way way) const {
    return options.ways.named.contains(way) || checked.ways.named.contains(way);
  }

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
  /// Variants of the case, which must live as long as the session may have them loaded.
  std::vector<std::shared_ptr<const Case>> variants;
  std::set<Layer> cleared;    ///< Layers whose calls have all been made together, and have agreed.
  std::string lost_together;  ///< How the worker died in those calls, if it did.
  Ways not_run;               ///< Because the target cannot.
  bool was_refused = false;   ///< The forward pass raised an error for a bad input.
  Ways ways_run;              ///< The optional ones.
};

Assessment check_forward(CaseCheck& check);
Assessment check_declared_values(CaseCheck& check);
Assessment check_expected_outputs(CaseCheck& check);
Assessment check_constant_outputs(CaseCheck& check);
Assessment check_given_dy(CaseCheck& check);
Assessment check_presence(CaseCheck& check);
Assessment check_values(CaseCheck& check);
Assessment check_expected_gradients(CaseCheck& check);
Assessment check_variations_together(CaseCheck& check);
Assessment check_special_dy(CaseCheck& check);
Assessment check_subsets(CaseCheck& check);
Assessment check_layouts(CaseCheck& check);
Assessment check_unused(CaseCheck& check);
Assessment check_twice(CaseCheck& check);
Assessment check_interleaved(CaseCheck& check);
Assessment check_alias(CaseCheck& check);
Assessment check_forward_mode(CaseCheck& check);
Assessment check_vmap(CaseCheck& check);
Assessment check_compile(CaseCheck& check);
Assessment check_autocast(CaseCheck& check);
Assessment check_second_order(CaseCheck& check);

/// The only layer of a case that expects an error. A target is held to what it documents for a bad
/// index; where it promises nothing, it must not silently read or write another element.
Assessment check_bad_input(CaseCheck& check);

/// The only layer of a case that is run for crashes alone.
Assessment check_survival(CaseCheck& check);

/// Whether an error from the forward pass is the refusal that the case expects.
Assessment judge_refusal(CaseCheck& check, const Failure& failure, const Request& request);

/// The same for an op that only its spec's index rules describe. An op that promises nothing may take the
/// index, but its gradient must then agree with what its forward pass did.
Assessment check_broken_index_rule(CaseCheck& check);

/// Verifies a subject's gradient, in the mode that was asked for, and names the cause of what it finds.
Assessment verify_and_explain(CaseCheck& check, const Subject& subject, const Trial& trial);

/// The float outputs that take no part in the check: those that the spec's `dys` has null for, and those
/// that it does not name and that the framework marks as having no gradient.
std::vector<int> outputs_left_out(const Case& checked, const Subject& subject);

/// The spec's dy as flat weights. Throws InputError if it does not fit the outputs.
Tensor given_weights(const Case& checked, const Subject& subject);

}  // namespace gradcheck
