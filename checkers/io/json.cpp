#include "checkers/io/json.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <limits>
#include <optional>

#include "checkers/case/spellings.h"

namespace gradcheck {
namespace {

std::optional<double> special_number(std::string_view text) {
  if (text == "nan" || text == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (text == "inf" || text == "+inf" || text == "Infinity") return infinity;
  if (text == "-inf" || text == "-Infinity") return -infinity;
  return std::nullopt;
}

std::string joined(std::string_view key, std::string_view name) {
  return key.empty() ? std::string(name) : fmt::format("{}.{}", key, name);
}

}  // namespace

Json Json::of(std::string text) { return {std::make_shared<const std::string>(std::move(text)), 0}; }
Json Json::of(Array items) { return {std::make_shared<const Array>(std::move(items)), 0}; }
Json Json::of(Object members) { return {std::make_shared<const Object>(std::move(members)), 0}; }

void Json::fail(std::string_view key, const std::string& cause) const {
  throw InputError(cause, line_, std::string(key));
}

std::string Json::description() const {
  if (is_array()) return "an array";
  if (is_object()) return "an object";
  if (is_text()) return fmt::format("the string \"{:.40}\"", text(""));
  return to_string(attribute(""));
}

template <class T>
const T& Json::get(std::string_view key, std::string_view wanted) const {
  if (!holds<T>()) fail(key, fmt::format("expected {}, but found {}", wanted, description()));
  return std::get<T>(value_);
}

bool Json::flag(std::string_view key) const { return get<bool>(key, "true or false"); }

Index Json::integer(std::string_view key) const {
  if (holds<HugeInteger>()) fail(key, fmt::format("{} does not fit in int64", number(key)));
  if (const auto* written = std::get_if<double>(&value_);
      written != nullptr && *written == std::floor(*written)) {
    if (std::abs(*written) >= 0x1p53)
      fail(key, fmt::format("{} is too large to be an exact integer; write its digits", *written));
    return static_cast<Index>(*written);
  }
  return get<Index>(key, "an integer");
}

double Json::number(std::string_view key) const {
  if (holds<Index>()) return static_cast<double>(std::get<Index>(value_));
  if (holds<HugeInteger>()) return std::get<HugeInteger>(value_).value;
  if (const std::optional<double> special = is_text() ? special_number(text(key)) : std::nullopt)
    return *special;
  return get<double>(key, "a number");
}

const std::string& Json::text(std::string_view key) const {
  return *get<std::shared_ptr<const std::string>>(key, "a string");
}
const Json::Array& Json::array(std::string_view key) const {
  return *get<std::shared_ptr<const Array>>(key, "an array");
}
const Json::Object& Json::object(std::string_view key) const {
  return *get<std::shared_ptr<const Object>>(key, "an object");
}

Attribute Json::attribute(std::string_view key) const {
  if (is_null()) return {};
  if (is_bool()) return flag(key);
  if (holds<Index>()) return integer(key);
  if (is_text() && !special_number(text(key))) return text(key);
  if (is_array()) {
    Attribute::List list;
    for (const Json& item : array(key)) list.push_back(item.attribute(key));
    return list;
  }
  if (!is_object()) return number(key);
  Attribute::Record record;
  for (const auto& member : object(key)) {
    record.keys.push_back(member.first);
    record.values.push_back(member.second.attribute(key));
  }
  return record;
}

const Json* Json::find(std::string_view name) const {
  if (!is_object()) return nullptr;
  for (const auto& member : object("")) {
    if (member.first == name) return &member.second;
  }
  return nullptr;
}

const Json* Json::given(std::string_view name) const {
  const Json* const member = find(name);
  return member != nullptr && !member->is_null() ? member : nullptr;
}

const Json& Json::at(std::string_view name, std::string_view key) const {
  (void)object(key);
  const Json* const member = find(name);
  if (member == nullptr) fail(joined(key, name), "this key is missing");
  return *member;
}

void Json::allow_only(const std::vector<std::string_view>& names, std::string_view key) const {
  for (const auto& member : object(key)) {
    if (std::ranges::find(names, member.first) != names.end()) continue;
    member.second.fail(joined(key, member.first),
                       fmt::format("unknown key{} (known keys: {})", did_you_mean(member.first, names),
                                   fmt::join(names, ", ")));
  }
}

}  // namespace gradcheck
