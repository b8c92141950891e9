#pragma once

#include <stdexcept>
#include <string>

namespace gradcheck {

/// Something wrong in what the user supplied, and where. Any part of the place may be empty.
class InputError : public std::runtime_error {
 public:
  explicit InputError(const std::string& cause, int at_line = 0, std::string at_key = {},
                      std::string in_file = {})
      : std::runtime_error(cause), file(std::move(in_file)), line(at_line), key(std::move(at_key)) {}

  /// `specs/a.json:3: inputs.x: the cause`
  [[nodiscard]] std::string located() const {
    const std::string place = file + (line > 0 ? ":" + std::to_string(line) : "");
    return (place.empty() ? "" : place + ": ") + (key.empty() ? "" : key + ": ") + what();
  }

  [[nodiscard]] InputError in_file(const std::string& path) const {
    return InputError(what(), line, key, file.empty() ? path : file);
  }

  std::string file;
  int line;
  std::string key;
};

}  // namespace gradcheck
