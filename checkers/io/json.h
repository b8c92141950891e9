#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "checkers/io/input_error.h"
#include "ops/attribute.h"

namespace gradcheck {

constexpr int max_json_depth = 64;

/// An immutable JSON value that knows its line, its key order, and how its numbers were written.
/// Copies share their contents. An accessor of the wrong type throws an InputError naming `key`.
class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;
  /// Written as an integer, but beyond 64 bits.
  struct HugeInteger {
    double value;
  };
  using Value =
      std::variant<std::monostate, bool, Index, double, HugeInteger, std::shared_ptr<const std::string>,
                   std::shared_ptr<const Array>, std::shared_ptr<const Object>>;

  Json() = default;
  Json(Value value, int line) : value_(std::move(value)), line_(line) {}
  static Json of(std::string text);
  static Json of(Array items);
  static Json of(Object members);

  [[nodiscard]] int line() const { return line_; }
  [[nodiscard]] bool is_null() const { return holds<std::monostate>(); }
  [[nodiscard]] bool is_bool() const { return holds<bool>(); }
  [[nodiscard]] bool is_written_as_integer() const { return holds<Index>() || holds<HugeInteger>(); }
  [[nodiscard]] bool is_text() const { return holds<std::shared_ptr<const std::string>>(); }
  [[nodiscard]] bool is_array() const { return holds<std::shared_ptr<const Array>>(); }
  [[nodiscard]] bool is_object() const { return holds<std::shared_ptr<const Object>>(); }

  [[nodiscard]] bool flag(std::string_view key) const;
  /// Accepts 2.0, and refuses 2.5.
  [[nodiscard]] Index integer(std::string_view key) const;
  /// Accepts "nan", "inf" and "-inf".
  [[nodiscard]] double number(std::string_view key) const;
  [[nodiscard]] const std::string& text(std::string_view key) const;
  [[nodiscard]] const Array& array(std::string_view key) const;
  /// The items of an array, or one text alone.
  [[nodiscard]] Array one_or_more(std::string_view key) const {
    return is_text() ? Array{*this} : array(key);
  }
  [[nodiscard]] const Object& object(std::string_view key) const;
  [[nodiscard]] Attribute attribute(std::string_view key) const;

  /// Null if this is no object, or has no such member.
  [[nodiscard]] const Json* find(std::string_view name) const;
  /// The same, but a member that is null counts as absent.
  [[nodiscard]] const Json* given(std::string_view name) const;
  [[nodiscard]] const Json& at(std::string_view name, std::string_view key = {}) const;
  /// Refuses any other member, so that a misspelt key is never ignored.
  void allow_only(const std::vector<std::string_view>& names, std::string_view key) const;

  [[noreturn]] void fail(std::string_view key, const std::string& cause) const;

 private:
  template <class T>
  [[nodiscard]] bool holds() const {
    return std::holds_alternative<T>(value_);
  }
  template <class T>
  const T& get(std::string_view key, std::string_view wanted) const;
  [[nodiscard]] std::string description() const;

  Value value_;
  int line_ = 0;
};

/// Reads the JSON values that follow each other in saved text. With `on_error`, a broken line of a
/// one-value-a-line file is reported and the rest still read; without it, errors are thrown.
std::vector<Json> parse_json_values(std::string bytes,
                                    const std::function<void(const InputError&)>& on_error = {});

/// Exactly one value.
Json parse_json(std::string bytes);

}  // namespace gradcheck
