#include "ops/attribute.h"

namespace gradcheck {

std::string to_string(const Attribute& attribute) {
  if (const auto* flag = attribute.as<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = attribute.as<Index>()) return std::to_string(*integer);
  if (const auto* number = attribute.as<double>()) return fmt::format("{}", *number);
  if (const auto* text = attribute.as<std::string>()) return '"' + *text + '"';
  const auto* record = attribute.as<Attribute::Record>();
  const auto* list = record != nullptr ? &record->values : attribute.as<Attribute::List>();
  if (list == nullptr) return "null";
  std::string items;
  for (std::size_t i = 0; i < list->size(); ++i) {
    items += (i > 0 ? ", " : "") + (record != nullptr ? record->keys[i] + ": " : "") + to_string((*list)[i]);
  }
  return record != nullptr ? "{" + items + "}" : "[" + items + "]";
}

}  // namespace gradcheck
