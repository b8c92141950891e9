#pragma once

#include <span>
#include <string>
#include <vector>

#include "checkers/case/case.h"

// The input of the structure-aware harnesses: an op's name, a newline, then the choices for its
// generator. Since the op goes by name, stored inputs keep their meaning when ops are added.
namespace gradcheck {

using Bytes = std::span<const std::uint8_t>;

/// The ops that a harness covers: those of `all` that $GRADCHECK_OPS (a glob, or a family) names.
std::vector<const Op*> chosen_ops(std::vector<const Op*> all);

struct Decoded {
  Decoded(const Op& op, Draw& draw);

  Case made;
  /// Whether an attribute was made hostile, so that the op may or may not accept the case.
  bool is_hostile = false;
  /// For the harness's own choices, such as a dtype.
  Index spare = 0;
};

/// Nothing if the input names none of the ops.
std::optional<Decoded> decode_choices(Bytes input, const std::vector<const Op*>& ops);

/// For LLVMFuzzerCustomMutator: mutates the choices, and now and then changes the op.
std::size_t mutate_choices(std::uint8_t* data, std::size_t size, std::size_t capacity, unsigned seed,
                           const std::vector<const Op*>& ops);

/// If $GRADCHECK_PRINT_SPEC is set, prints the case as a spec and exits.
void print_spec_if_asked(const Case& decoded);

/// Reports a broken oracle in a way that libFuzzer treats as a crash.
[[noreturn]] void fail_oracle(const Case& made, const std::string& what);

}  // namespace gradcheck
