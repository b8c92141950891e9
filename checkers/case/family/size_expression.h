#pragma once

#include <map>
#include <optional>

#include "checkers/io/json.h"

namespace gradcheck {

constexpr std::size_t max_expression_length = 256;
constexpr int max_expression_depth = 16;

using Sizes = std::map<std::string, Index, std::less<>>;

/// `m=2, n=33`
std::string describe_sizes(const Sizes& sizes);

bool is_size_name(std::string_view text);

/// An integer, or a text of size names, integers, `+ - * //` and brackets.
class SizeExpression {
 public:
  /// Throws InputError.
  SizeExpression(const Json& json, std::string key);

  /// Nothing after an overflow or a division by zero, or if a name has no size.
  [[nodiscard]] std::optional<Index> evaluate(const Sizes& sizes) const;
  /// The same, but it throws InputError.
  [[nodiscard]] Index value(const Sizes& sizes) const;
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[noreturn]] void fail(const std::string& cause) const { source_.fail(key_, cause); }

 private:
  class Parser;
  enum class Operation { number, name, add, subtract, multiply, divide };
  struct Step {
    Operation operation;
    Index operand = 0;
  };

  Json source_;
  std::string key_;
  std::vector<std::string> names_;
  std::vector<Step> steps_;  ///< In postfix order.
};

/// The attribute, with the value of E in place of each `{"dim": E}`, also inside lists.
Attribute sized_attribute(const Json& json, const std::string& key, const Sizes& sizes);

/// The expressions that `sized_attribute` evaluates.
std::vector<SizeExpression> expressions_in_attribute(const Json& json, const std::string& key);

}  // namespace gradcheck
