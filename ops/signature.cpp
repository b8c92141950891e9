#include "ops/signature.h"

#include <charconv>

#include "ops/error.h"

namespace gradcheck {
namespace {

/// Splits at the commas outside brackets.
std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items(text.empty() ? 0 : 1);
  int depth = 0;
  for (const char c : text) {
    depth += static_cast<int>(c == '[') - static_cast<int>(c == ']');
    if (c == ',' && depth == 0) {
      items.emplace_back();
    } else if (c != ' ') {
      items.back() += c;
    }
  }
  return items;
}

Attribute parse_default(const std::string& text) {
  if (text == "null") return {};
  if (text == "true" || text == "false") return text == "true";
  const std::string inside = text.size() > 1 ? text.substr(1, text.size() - 2) : "";
  if (text.front() == '"') return inside;
  if (text.front() == '[') {
    Attribute::List list;
    for (const std::string& item : split_list(inside)) list.push_back(parse_default(item));
    return list;
  }
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  if (text.find_first_of(".e") == std::string::npos) return static_cast<Index>(number);
  return number;
}

}  // namespace

Signature::Signature(std::string_view declaration) : text(declaration), name(text.substr(0, text.find('('))) {
  const std::string_view arguments = declaration.substr(name.size() + 1, text.size() - name.size() - 2);
  const std::size_t semicolon = arguments.find(';');
  for (const std::string& item : split_list(arguments.substr(0, semicolon))) {
    if (item == "...") {
      variadic = inputs.back().optional = true;
      continue;
    }
    Input input{item.substr(0, item.find_first_of(":?"))};
    if (item.ends_with(":i")) input.kind = InputKind::integer;
    if (item.ends_with(":b")) input.kind = InputKind::boolean;
    input.optional = item.ends_with('?');
    inputs.push_back(input);
  }
  if (semicolon == std::string_view::npos) return;
  for (const std::string& item : split_list(arguments.substr(semicolon + 1))) {
    const std::size_t equals = item.find('=');
    options.push_back({item.substr(0, equals), std::nullopt});
    if (equals != std::string::npos) options.back().default_value = parse_default(item.substr(equals + 1));
  }
}

std::optional<int> Signature::position(std::string_view input) const {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i].name == input) return i;
  }
  if (!variadic || input.empty()) return std::nullopt;
  int number = -1;
  std::from_chars(input.data() + 1, input.data() + input.size(), number);
  if (number >= 0 && input == fmt::format("x{}", number)) return number;
  return std::nullopt;
}

InputKind Signature::kind(std::string_view input) const {
  const std::optional<int> place = position(input);
  return place && *place < std::ssize(inputs) ? inputs[*place].kind : InputKind::real;
}

const Signature::Option* Signature::option(std::string_view attribute) const {
  const auto found = std::ranges::find(options, attribute, &Option::name);
  return found == options.end() ? nullptr : &*found;
}

Attributes Signature::complete(Attributes given) const {
  for (const auto& entry : given) {
    require(option(entry.first) != nullptr, "there is no attribute '{}' in {}", entry.first, text);
  }
  for (const Option& wanted : options) {
    if (given.contains(wanted.name)) continue;
    require(wanted.default_value.has_value(), "the attribute '{}' of {} is missing", wanted.name, text);
    given.emplace(wanted.name, *wanted.default_value);
  }
  return given;
}

void Signature::require_inputs(const std::vector<std::string>& names) const {
  for (const std::string& given : names) {
    require(position(given).has_value(), "there is no input '{}' in {}", given, text);
    require(!variadic || *position(given) < std::ssize(names),
            "the inputs of {} must be numbered from x0 with no gap, but one is '{}'", name, given);
  }
  for (const Input& input : inputs) {
    require(input.optional || std::ranges::find(names, input.name) != names.end(),
            "the input '{}' of {} is missing", input.name, text);
  }
}

}  // namespace gradcheck
