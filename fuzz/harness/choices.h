#pragma once

#include <span>
#include <string>
#include <vector>

#include "checkers/case/case.h"

// The input of the structure-aware harnesses: an op's name, a newline, then the choices for its
// generator. Since the op goes by name, stored inputs keep their meaning when ops are added. A word after
// the name says what the generator stretches.
namespace gradcheck {

using Bytes = std::span<const std::uint8_t>;

/// The choices below an input's first line. Spoiling has bytes of its own, so that a change of shape does not
/// shift them.
struct Choices {
  static constexpr std::size_t spoiling_bytes = 8;

  explicit Choices(Bytes bytes);

  Draw spoiling;
  Draw main;
};

/// One mutated input in so many has each reach.
struct ReachOdds {
  std::uint64_t high_rank;
  std::uint64_t many_repeats;
  std::uint64_t long_axis;
};

/// The ops that a harness covers: those of `all` that $GRADCHECK_OPS (a glob, or a family) names.
std::vector<const Op*> chosen_ops(std::vector<const Op*> all, bool may_be_none = false);

struct Decoded {
  Decoded(const Op& op, Draw& draw, Reach reach);

  Case made;
  /// Whether an attribute was made hostile, so that the op may or may not accept the case.
  bool is_hostile = false;
  /// For the harness's own choices, such as a dtype.
  Index spare = 0;
};

/// Nothing if the input names none of the ops. It also sets the limit on elements, to `usual_limit` for a
/// case that is not stretched.
std::optional<Decoded> decode_choices(Bytes input, const std::vector<const Op*>& ops, Index usual_limit);

/// Mutates the choices of an input, and gives it this first line, which ends with its newline.
std::size_t mutate_below_line(std::uint8_t* data, std::size_t size, std::size_t capacity, Random& random,
                              std::string_view line);

/// For LLVMFuzzerCustomMutator: mutates the choices, and now and then changes the op.
std::size_t mutate_choices(std::uint8_t* data, std::size_t size, std::size_t capacity, Random& random,
                           const std::vector<const Op*>& ops, const ReachOdds& odds);

/// If $GRADCHECK_PRINT_SPEC is set, prints the case as a spec and exits.
void print_spec_if_asked(const Case& decoded);

/// Reports a broken oracle in a way that libFuzzer treats as a crash.
[[noreturn]] void fail_oracle(const Case& made, const std::string& what);

}  // namespace gradcheck
