#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "ops/call.h"
#include "ops/sketch.h"
#include "ops/values.h"

namespace gradcheck {

/// Everything that the tool knows about an op.
struct OpDeclaration {
  std::string_view declaration;  ///< The signature, as in the op reference.
  std::string_view meaning;
  /// Validates and computes. It is made of kernels that record their own gradients.
  std::function<Tensors(const Call&)> run;
  /// Draws the shapes and attributes of a valid call.
  std::function<void(Sketch&)> generate;
  /// The valid values of the inputs, from shapes and attributes alone. Unlisted floats lie in [-2, 2].
  std::function<ValueRules(const Call&)> values = {};
  /// Whether a framework may rightly give `outputs` where the reference gives `expected`.
  std::function<bool(const Call&, const Tensors& expected, const Tensors& outputs)> also_accepts = {};
  /// It costs far less on zeros, and rejects the same calls there.
  bool validates_on_zeros = false;
};

struct Op : OpDeclaration {
  Op(OpDeclaration declared, std::string_view family_name)
      : OpDeclaration(std::move(declared)), signature(declaration), family(family_name) {}

  [[nodiscard]] const std::string& name() const { return signature.name; }
  /// The rule of each input of the call, in its order.
  [[nodiscard]] ValueRules value_rules(const Call& call) const;

  Signature signature;
  std::string_view family;
};

using Family = std::vector<OpDeclaration>;

const std::vector<Op>& catalogue();
/// Null for a name that the catalogue does not know.
const Op* find_op(std::string_view name);

}  // namespace gradcheck
