#include "checkers/io/json_writer.h"

#include <cmath>

namespace gradcheck {
namespace {

bool holds_object(const JsonOut& json) {
  return json.is_structured() && std::any_of(json.begin(), json.end(), [](const JsonOut& item) {
           return item.is_object() || holds_object(item);
         });
}

void write(const JsonOut& json, int depth, std::string& out) {
  if (!json.is_structured() || json.empty()) {
    out += dump_compact(json);
    return;
  }
  const bool spread = depth == 0 || holds_object(json);
  const auto new_line = [&](int indent) {
    if (spread) out.append("\n").append(2 * static_cast<std::size_t>(indent), ' ');
  };
  out += json.is_object() ? '{' : '[';
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (item != json.begin()) out += spread ? "," : ", ";
    new_line(depth + 1);
    if (json.is_object()) out += dump_compact(item.key()) + ": ";
    write(*item, depth + 1, out);
  }
  new_line(depth);
  out += json.is_object() ? '}' : ']';
}

}  // namespace

JsonOut json_number(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

JsonOut json_attribute(const Attribute& attribute) {
  if (const auto* flag = attribute.as<bool>()) return *flag;
  if (const auto* integer = attribute.as<Index>()) return *integer;
  if (const auto* number = attribute.as<double>()) return json_number(*number);
  if (const auto* text = attribute.as<std::string>()) return *text;
  JsonOut json;
  if (const auto* list = attribute.as<Attribute::List>()) {
    json = JsonOut::array();
    for (const Attribute& item : *list) json.push_back(json_attribute(item));
  } else if (const auto* record = attribute.as<Attribute::Record>()) {
    json = JsonOut::object();
    for (std::size_t i = 0; i < record->keys.size(); ++i)
      json[record->keys[i]] = json_attribute(record->values[i]);
  }
  return json;
}

std::string dump_compact(const JsonOut& json) {
  return json.dump(-1, ' ', false, JsonOut::error_handler_t::replace);
}

std::string dump_readable(const JsonOut& json) {
  std::string out;
  write(json, 0, out);
  return out + '\n';
}

}  // namespace gradcheck
