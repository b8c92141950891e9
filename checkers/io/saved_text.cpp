#include "checkers/io/saved_text.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "checkers/interrupt.h"
#include "checkers/io/input_error.h"

namespace gradcheck {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// Without a mark, the zero bytes of the first character, which is ASCII in JSON, tell the encoding.
const char* wide_encoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\0\0"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.substr(1).starts_with("\0\0\0"sv)) return "UTF-32LE";
  if (bytes.starts_with("\xff\xfe") || bytes[1] == 0) return "UTF-16LE";
  return bytes.starts_with("\xfe\xff") || bytes[0] == 0 ? "UTF-16BE" : nullptr;
}

int line_at(std::string_view text, std::size_t offset) {
  return 1 + static_cast<int>(std::count(text.begin(), text.begin() + offset, '\n'));
}

std::string convert(std::string bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw InputError(std::string("this system cannot read ") + encoding);
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  if (in_left > 0) {
    throw InputError(std::string("the text is not valid ") + encoding + "; save the file as UTF-8",
                     line_at(text, text.size()));
  }
  return text;
}

/// The end of the string literal that starts at `start`. An unclosed one ends with its line.
std::size_t string_end(std::string_view text, std::size_t start) {
  std::size_t at = start + 1;
  while (at < text.size() && text[at] != '"' && text[at] != '\n') at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

std::size_t comment_end(std::string_view text, std::size_t start) {
  if (!text.substr(start).starts_with("/*")) return std::min(text.find('\n', start), text.size());
  const std::size_t close = text.find("*/", start + 2);
  if (close == std::string_view::npos) throw InputError("a /* comment is never closed", line_at(text, start));
  return close + 2;
}

}  // namespace

std::string decode_text(std::string bytes) {
  const char* const encoding = wide_encoding(bytes);
  std::string text = encoding != nullptr ? convert(std::move(bytes), encoding) : std::move(bytes);
  std::size_t kept = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] == '\n') continue;
    text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
  return text;
}

std::string to_strict_json(std::string_view text) {
  // Marks appear between the lines of joined files, and no-break spaces in pasted text.
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 9> respellings{
      {{"NaN", "\"nan\""},
       {"Infinity", "\"inf\""},
       {"-Infinity", "\"-inf\""},
       {"True", "true"},
       {"False", "false"},
       {"None", "null"},
       {byte_order_mark, " "},
       {"\xc2\xa0", " "},
       {"\x1a", " "}}};
  std::string strict;
  strict.reserve(text.size());
  std::size_t last_comma = std::string::npos;
  char previous = 0;
  for (std::size_t at = 0; at < text.size();) {
    throw_if_interrupted();
    const char c = text[at];
    const std::string_view rest = text.substr(at);
    if (c == '#' || (c == '/' && (rest.starts_with("//") || rest.starts_with("/*")))) {
      const std::size_t end = comment_end(text, at);
      strict += ' ';
      strict.append(std::count(text.begin() + at, text.begin() + end, '\n'), '\n');
      at = end;
      continue;
    }
    std::size_t length = c == '"' ? string_end(text, at) - at : 1;
    std::string_view token = rest.substr(0, length);
    for (const auto& respelling : respellings) {
      if (c != respelling.first[0] || !rest.starts_with(respelling.first)) continue;
      length = respelling.first.size();
      token = respelling.second;
    }
    if (token != " " && c != '\n' && c != '\t') {
      if ((c == ']' || c == '}') && last_comma != std::string::npos) strict[last_comma] = ' ';
      last_comma = c == ',' && previous != '[' && previous != '{' ? strict.size() : std::string::npos;
      previous = c;
    }
    strict += token;
    at += length;
  }
  return strict;
}

}  // namespace gradcheck
