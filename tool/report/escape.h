#pragma once

#include <string>
#include <string_view>

// Names, notes and framework messages are other people's text, and must stay text wherever they go.
namespace gradcheck {

/// Shows control characters, line breaks, direction overrides and invalid UTF-8 as escapes.
std::string printable(std::string_view text);
/// The same, but line breaks stay and the lines after the first are indented.
std::string printable_lines(std::string_view text, std::string_view indent);
std::string escape_xml(std::string_view text);
/// For JSON in a script element, which only a `<` can end.
std::string escape_json_in_html(std::string_view json);
std::string escape_markdown(std::string_view text);
/// For a GitHub workflow command; a property escapes more than the message.
std::string escape_annotation(std::string_view text, bool is_property);
std::string shell_word(std::string_view text);

}  // namespace gradcheck
