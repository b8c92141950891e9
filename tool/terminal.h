#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "checkers/interrupt.h"
#include "ops/shape.h"

namespace gradcheck {

/// True on a terminal, unless NO_COLOR is set.
bool wants_colour(int descriptor);

/// `gradcheck: error: ...` on standard error.
void print_error(const std::string& message);

/// One line on standard error that is rewritten in place: only on a terminal, and only once a run is long.
class StatusLine {
 public:
  StatusLine();
  ~StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;

  /// Any thread may call it, as often as it likes.
  void update(const std::function<std::string()>& text);

 private:
  std::mutex mutex_;
  bool is_enabled_;
  bool is_shown_ = false;
  Clock::time_point next_;
};

std::string progress_bar(Index done, Index total);

}  // namespace gradcheck
