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

/// One line on standard error that is rewritten in place on a terminal, once a run is long.
class StatusLine {
 public:
  /// Where there is no terminal, it may write a line now and then.
  enum class Elsewhere { is_silent, logs };

  explicit StatusLine(Elsewhere elsewhere = Elsewhere::is_silent);
  ~StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;

  /// Any thread may call it, as often as it likes.
  void update(const std::function<std::string()>& text);

 private:
  std::mutex mutex_;
  bool is_in_place_;
  bool logs_;
  bool is_shown_ = false;
  Clock::time_point next_;
};

std::string progress_bar(Index done, Index total);

}  // namespace gradcheck
