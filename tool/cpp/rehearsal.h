#pragma once

#include <functional>
#include <optional>
#include <string>

namespace gradcheck::inline cpp::detail {

struct Death {
  int step;
  std::string cause;
};

/// Runs `step(0)` to `step(count - 1)` in a copy of this process, and says which of them kills it. Nothing
/// if none does, if no copy can be made, or if the copy takes more than a few seconds.
std::optional<Death> rehearse(int count, const std::function<void(int)>& step);

}  // namespace gradcheck::inline cpp::detail
