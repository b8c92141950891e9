#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace gradcheck {

enum class ErrorKind { index_out_of_range, invalid_argument, limit_exceeded };

constexpr std::string_view name_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::index_out_of_range: return "index_out_of_range";
    case ErrorKind::invalid_argument: return "invalid_argument";
    default: return "limit_exceeded";
  }
}

/// An op's refusal of its arguments.
class OpError : public std::runtime_error {
 public:
  OpError(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const { return kind_; }

  bool is_negative_index = false;

 private:
  ErrorKind kind_;
};

template <class... Args>
[[noreturn]] void reject(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw OpError(kind, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) reject(ErrorKind::invalid_argument, format, std::forward<Args>(args)...);
}

}  // namespace gradcheck
