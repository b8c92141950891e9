#pragma once

#include <string>
#include <string_view>

// Turns JSON as people save it into strict JSON with the same line numbers.
namespace gradcheck {

/// UTF-8 with \n line ends, from UTF-8, UTF-16 or UTF-32, with or without a byte order mark.
std::string decode_text(std::string bytes);

/// Drops comments and trailing commas, and respells Python's NaN, Infinity, True, False and None.
std::string to_strict_json(std::string_view text);

}  // namespace gradcheck
