#pragma once

#include "checkers/io/json.h"

// What the readers of stored reports and baselines share.
namespace gradcheck {

/// Refuses a file of a later format, which this version could only misread.
inline Json parse_versioned(std::string bytes, std::string_view what, int newest) {
  Json json = parse_json(std::move(bytes));
  const Json* const schema = json.find("schema");
  if (schema == nullptr)
    json.fail("schema", fmt::format("this key is missing, so the file is not a gradcheck {}", what));
  const Index version = schema->integer("schema");
  if (version > newest) {
    schema->fail(
        "schema",
        fmt::format(
            "the {} has format version {}, newer than the {} that this gradcheck reads; upgrade gradcheck",
            what, version, newest));
  }
  if (version < 1) schema->fail("schema", fmt::format("there is no format version {}", version));
  return json;
}

template <class Enum, std::size_t Count>
Enum enum_in(const Json& json, const std::array<std::string_view, Count>& names, std::string_view key) {
  const auto found = std::ranges::find(names, json.text(key));
  if (found == names.end()) json.fail(key, fmt::format("unknown value '{}'", json.text(key)));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace gradcheck
