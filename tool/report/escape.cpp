#include "tool/report/escape.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace gradcheck {
namespace {

/// The length of the harmless character at the start of the text, or 0.
std::size_t harmless_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0xffU >> (length + 1));
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xc0) != 0x80) return 0;
    code = code << 6 | (c & 0x3f);
  }
  const char32_t least = length == 2 ? 0xa0 : (length == 3 ? 0x800 : 0x10000);
  const auto within = [&](char32_t low, char32_t high) { return code >= low && code <= high; };
  const bool is_bad = code < least || code > 0x10ffff || within(0xd800, 0xdfff) || within(0x2028, 0x202e) ||
                      within(0x2066, 0x2069) || within(0xfffe, 0xffff);
  return is_bad ? 0 : length;
}

template <class Replace>
std::string replacing(std::string_view text, const Replace& replace) {
  std::string out;
  for (const char c : text) out += replace(c);
  return out;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const std::size_t length = harmless_length(text);
    out += length > 0 ? std::string(text.substr(0, length))
                      : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  // A CI runner reads these as a command anywhere in a line of its log.
  for (std::size_t at = 0; (at = out.find("##[", at)) != std::string::npos;) out.replace(at + 2, 1, "\\x5b");
  return out;
}

std::string printable_lines(std::string_view text, std::string_view indent) {
  std::string out;
  while (text.ends_with('\n')) text.remove_suffix(1);
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    std::string line = printable(text.substr(start, end - start));
    // The same goes for two colons at the start of a line.
    if (const std::size_t first = line.find_first_not_of(' ');
        first != std::string::npos && line.compare(first, 2, "::") == 0)
      line.replace(first, 1, "\\x3a");
    out += start == 0 ? line : fmt::format("\n{}{}", indent, line);
    start = end + 1;
  }
  return out;
}

std::string escape_xml(std::string_view text) {
  return replacing(printable_lines(text, ""), [](char c) {
    switch (c) {
      case '&': return std::string("&amp;");
      case '<': return std::string("&lt;");
      case '>': return std::string("&gt;");
      case '"': return std::string("&quot;");
      default: return std::string(1, c);
    }
  });
}

std::string escape_json_in_html(std::string_view json) {
  return replacing(json, [](char c) { return c == '<' ? std::string("\\u003c") : std::string(1, c); });
}

std::string escape_markdown(std::string_view text) {
  return replacing(printable(text), [](char c) {
    const bool is_markup = std::string_view("\\`*_[]<>|~&!#$@:").find(c) != std::string_view::npos;
    return is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  });
}

std::string escape_annotation(std::string_view text, bool is_property) {
  return replacing(printable_lines(text, ""), [&](char c) {
    const bool is_special = c == '%' || c == '\n' || (is_property && (c == ':' || c == ','));
    return is_special ? fmt::format("%{:02X}", static_cast<int>(c)) : std::string(1, c);
  });
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("_-+=/.,:@").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  if (printable(text) == text)
    return "'" +
           replacing(text, [](char c) { return c == '\'' ? std::string("'\\''") : std::string(1, c); }) + "'";
  return "$'" +
         replacing(text,
                   [&](char c) {
                     return is_plain(c) ? std::string(1, c)
                                        : fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
                   }) +
         "'";
}

}  // namespace gradcheck
