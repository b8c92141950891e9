#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "ops/shape.h"

namespace gradcheck {

/// The value of an attribute: anything that JSON can say.
// NOLINTBEGIN(google-explicit-constructor): values convert as they do in JSON.
struct Attribute {
  using List = std::vector<Attribute>;
  struct Record {
    std::vector<std::string> keys;
    List values;
    bool operator==(const Record&) const = default;
  };

  Attribute() = default;
  Attribute(bool flag) : value(flag) {}
  Attribute(int integer) : value(Index{integer}) {}
  Attribute(Index integer) : value(integer) {}
  Attribute(double number) : value(number) {}
  Attribute(const char* text) : value(std::string(text)) {}
  Attribute(std::string text) : value(std::move(text)) {}
  Attribute(List list) : value(std::move(list)) {}
  Attribute(Record record) : value(std::move(record)) {}
  Attribute(const std::vector<Index>& integers) : value(List(integers.begin(), integers.end())) {}
  Attribute(const Shape& shape) : value(List(shape.begin(), shape.end())) {}

  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&value);
  }
  [[nodiscard]] bool is_null() const { return value.index() == 0; }
  bool operator==(const Attribute& other) const { return value == other.value; }

  std::variant<std::monostate, bool, Index, double, std::string, List, Record> value;
};
// NOLINTEND(google-explicit-constructor)

using Attributes = std::map<std::string, Attribute, std::less<>>;

/// As it would be written in a signature.
std::string to_string(const Attribute& attribute);

}  // namespace gradcheck
