#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/attribute.h"

namespace gradcheck {

enum class InputKind { real, integer, boolean };

/// `gather(x, indices:i; axis=0, batch_dims=0)`. `x1?` is optional, and `...` allows more of x0, x1.
struct Signature {
  struct Input {
    std::string name;
    InputKind kind = InputKind::real;
    bool optional = false;
  };
  struct Option {
    std::string name;
    std::optional<Attribute> default_value;
  };

  explicit Signature(std::string_view declaration);

  /// The place of an input in the argument list, or nothing if there is no such input.
  [[nodiscard]] std::optional<int> position(std::string_view input) const;
  [[nodiscard]] InputKind kind(std::string_view input) const;
  [[nodiscard]] const Option* option(std::string_view attribute) const;
  /// Refuses unknown and missing attributes, and fills in the defaults.
  [[nodiscard]] Attributes complete(Attributes given) const;
  /// Refuses unknown and missing inputs.
  void require_inputs(const std::vector<std::string>& names) const;

  std::string text;
  std::string name;
  std::vector<Input> inputs;
  std::vector<Option> options;
  bool variadic = false;
};

}  // namespace gradcheck
