#pragma once

#include <optional>
#include <string>

#include "ops/call.h"
#include "ops/draw.h"

// Integer inputs that a spec declares to be indices or offsets.
namespace gradcheck {

/// What an op promises for an index out of range. Raising an error is always allowed.
enum class IndexPolicy { unspecified, raise, wrap, clamp, drop, undefined };
constexpr std::array<std::string_view, 6> index_policy_names{"unspecified", "raise", "wrap",
                                                             "clamp",       "drop",  "undefined"};

struct IndexRule {
  enum class Kind {
    indices,  ///< Each lies in [0, size).
    offsets   ///< Along the last axis, they run from 0 to the size and never fall.
  };

  Kind kind = Kind::indices;
  Index size = 0;
  /// No spec says so: the op merely refused or crashed on this value.
  bool is_guess = false;
  /// The spec's `on_bad_index`, which takes the place of the target's promise.
  std::vector<IndexPolicy> policies = {};

  [[nodiscard]] bool is_offsets() const { return kind == Kind::offsets; }
  /// The spec key that declares it.
  [[nodiscard]] const char* key() const { return is_offsets() ? "offsets_into" : "index_into"; }
  [[nodiscard]] Index highest() const { return is_offsets() ? size : size - 1; }
  /// The axis may be longer than the dtype can count.
  [[nodiscard]] Index highest_in(DType dtype) const { return std::min(highest(), limits_of(dtype).second); }
  [[nodiscard]] bool takes_bad_values() const {
    return std::ranges::count(policies, IndexPolicy::undefined) == 0;
  }
  /// Whether a tensor of this shape can have valid values.
  [[nodiscard]] bool admits(const Shape& shape) const;
};

/// A value that the op must not use.
struct Violation {
  Index position;
  Index value;
  bool falls = false;
  /// An offset at one end that leaves rows out. An op may take that, or refuse it.
  bool leaves_rows_out = false;
};

std::optional<Violation> find_violation(const Tensor& values, const IndexRule& rule);
/// `col[1] = 3 is not in [0, 3)`
std::string describe(const Violation& violation, std::string_view name, const Tensor& values,
                     const IndexRule& rule);
/// Whether the shape can have valid values, and these are.
bool obeys(const Tensor& values, const IndexRule& rule);

/// Valid values, which gather at both ends of the range and on repeats.
Tensor draw_valid(const Tensor& placeholder, const IndexRule& rule, Draw& draw);

/// Makes one value bad, within the tensor's dtype. False if there is none to spoil.
bool spoil_one(Tensor& values, const IndexRule& rule, Draw& draw);

/// Valid values: bad ones are wrapped if the mode says so, and otherwise clamped.
Tensor repaired(const Tensor& values, const IndexRule& rule, IndexMode mode);

/// The values for a new size. Valid ones stay valid, and with `keeps_bad`, bad ones stay bad alike.
Tensor refitted(const Tensor& values, const IndexRule& rule, Index new_size, bool keeps_bad);

}  // namespace gradcheck
