#include "checkers/case/family/size_expression.h"

#include <charconv>

namespace gradcheck {
namespace {

bool is_decimal_digit(char c) { return c >= '0' && c <= '9'; }

/// Bytes past ASCII are letters too, so that a name may be in any script.
bool continues_name(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return byte >= 0x80 || c == '_' || std::isalnum(byte) != 0;
}

/// Rounds down, as Python does.
std::optional<Index> floor_quotient(Index a, Index b) {
  if (b == 0 || (a == INT64_MIN && b == -1)) return std::nullopt;
  return a / b - static_cast<Index>(a % b != 0 && (a < 0) != (b < 0));
}

const Json* dim_reference(const Json& json) {
  return json.is_object() && json.object("").size() == 1 ? json.find("dim") : nullptr;
}

}  // namespace

class SizeExpression::Parser {
 public:
  Parser(SizeExpression& built, std::string_view text) : built_(built), text_(text) {}

  void parse() {
    sum(0);
    if (at_ < text_.size()) expected(text_[at_] == '/' ? "// for a division" : "one of + - * //");
  }

 private:
  [[noreturn]] void expected(std::string_view what) const {
    const std::string place = at_ < text_.size() ? fmt::format("at character {}", at_ + 1) : "at its end";
    built_.fail(fmt::format("the size expression \"{}\" needs {} {}", text_, what, place));
  }

  bool take(std::string_view token) {
    at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void sum(int depth) {
    product(depth);
    for (bool adds = take("+"); adds || take("-"); adds = take("+")) {
      product(depth);
      built_.steps_.push_back({adds ? Operation::add : Operation::subtract});
    }
  }

  void product(int depth) {
    factor(depth);
    for (bool multiplies = take("*"); multiplies || take("//"); multiplies = take("*")) {
      factor(depth);
      built_.steps_.push_back({multiplies ? Operation::multiply : Operation::divide});
    }
  }

  void factor(int depth) {
    if (depth > max_expression_depth)
      built_.fail(fmt::format("the size expression is over the limit of {} levels", max_expression_depth));
    if (take("(")) {
      sum(depth + 1);
      if (!take(")")) expected("a closing bracket");
    } else if (take("-")) {
      built_.steps_.push_back({Operation::number, 0});
      factor(depth + 1);
      built_.steps_.push_back({Operation::subtract});
    } else if (at_ < text_.size() && is_decimal_digit(text_[at_])) {
      number();
    } else {
      name();
    }
  }

  void number() {
    Index value = 0;
    const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), value);
    if (error != std::errc()) expected("an integer that fits in int64");
    at_ = end - text_.data();
    if (text_.substr(at_).starts_with('.')) {
      at_ = std::min(text_.find_first_not_of('0', at_ + 1), text_.size());
      if (at_ < text_.size() && is_decimal_digit(text_[at_])) expected("a whole number");
    }
    built_.steps_.push_back({Operation::number, value});
  }

  void name() {
    const std::size_t start = at_;
    while (at_ < text_.size() && continues_name(text_[at_])) ++at_;
    if (at_ == start) expected("a name, an integer or a bracket");
    built_.steps_.push_back({Operation::name, std::ssize(built_.names_)});
    built_.names_.emplace_back(text_.substr(start, at_ - start));
  }

  SizeExpression& built_;
  std::string_view text_;
  std::size_t at_ = 0;
};

SizeExpression::SizeExpression(const Json& json, std::string key) : source_(json), key_(std::move(key)) {
  if (!json.is_text()) {
    steps_.push_back({Operation::number, json.integer(key_)});
    return;
  }
  if (json.text(key_).size() > max_expression_length)
    fail(fmt::format("the size expression is over the limit of {} characters", max_expression_length));
  Parser(*this, json.text(key_)).parse();
}

std::optional<Index> SizeExpression::evaluate(const Sizes& sizes) const {
  // Each level holds at most a sum and a product in waiting.
  std::array<Index, 2 * max_expression_depth + 4> stack{};
  std::size_t height = 0;
  for (const Step& step : steps_) {
    if (step.operation == Operation::number) {
      stack[height++] = step.operand;
      continue;
    }
    if (step.operation == Operation::name) {
      const auto size = sizes.find(names_[step.operand]);
      if (size == sizes.end()) return std::nullopt;
      stack[height++] = size->second;
      continue;
    }
    const Index right = stack[--height];
    Index& left = stack[height - 1];
    if (step.operation == Operation::add && __builtin_add_overflow(left, right, &left)) return std::nullopt;
    if (step.operation == Operation::subtract && __builtin_sub_overflow(left, right, &left))
      return std::nullopt;
    if (step.operation == Operation::multiply && __builtin_mul_overflow(left, right, &left))
      return std::nullopt;
    if (step.operation == Operation::divide) {
      const std::optional<Index> quotient = floor_quotient(left, right);
      if (!quotient) return std::nullopt;
      left = *quotient;
    }
  }
  return stack[0];
}

Index SizeExpression::value(const Sizes& sizes) const {
  if (const std::optional<Index> result = evaluate(sizes)) return *result;
  for (const std::string& name : names_) {
    if (!sizes.contains(name)) fail(fmt::format("the size name '{}' has no value here", name));
  }
  fail(fmt::format("the size expression \"{}\" overflows or divides by zero", source_.text(key_)));
}

std::string describe_sizes(const Sizes& sizes) {
  std::string text;
  for (const auto& size : sizes)
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", size.first, size.second);
  return text;
}

bool is_size_name(std::string_view text) {
  return !text.empty() && !is_decimal_digit(text[0]) && std::ranges::all_of(text, continues_name);
}

Attribute sized_attribute(const Json& json, const std::string& key, const Sizes& sizes) {
  if (const Json* expression = dim_reference(json)) return SizeExpression(*expression, key).value(sizes);
  if (!json.is_array()) return json.attribute(key);
  Attribute::List list;
  for (const Json& item : json.array(key)) list.push_back(sized_attribute(item, key, sizes));
  return list;
}

std::vector<SizeExpression> expressions_in_attribute(const Json& json, const std::string& key) {
  std::vector<SizeExpression> found;
  if (const Json* expression = dim_reference(json)) found.emplace_back(*expression, key);
  if (!json.is_array()) return found;
  for (const Json& item : json.array(key)) {
    for (SizeExpression& inner : expressions_in_attribute(item, key)) found.push_back(std::move(inner));
  }
  return found;
}

}  // namespace gradcheck
