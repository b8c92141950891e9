#include "tool/terminal.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "tool/report/escape.h"

namespace gradcheck {
namespace {

constexpr Seconds time_between_log_lines(10);

bool is_terminal(int descriptor) {
  const char* const kind = std::getenv("TERM");
  return isatty(descriptor) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

/// There is nowhere to report a failure to write to standard error.
void to_standard_error(const std::string& text) { (void)std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

bool wants_colour(int descriptor) {
  const char* const no_colour = std::getenv("NO_COLOR");
  return is_terminal(descriptor) && (no_colour == nullptr || *no_colour == '\0');
}

void print_error(const std::string& message) {
  to_standard_error(fmt::format(
      "gradcheck: {} {}\n",
      wants_colour(STDERR_FILENO) ? "\x1b[1;31merror:\x1b[0m" : "error:", printable_lines(message, "  ")));
}

StatusLine::StatusLine(Elsewhere elsewhere)
    : is_in_place_(is_terminal(STDERR_FILENO)),
      logs_(elsewhere == Elsewhere::logs && !is_in_place_),
      next_(from_now(logs_ ? time_between_log_lines : Seconds(0.5))) {}

StatusLine::~StatusLine() {
  if (is_shown_) to_standard_error("\r" + std::string(79, ' ') + "\r");
}

void StatusLine::update(const std::function<std::string()>& text) {
  if (!is_in_place_ && !logs_) return;
  const std::lock_guard lock(mutex_);
  if (Clock::now() < next_) return;
  next_ = from_now(logs_ ? time_between_log_lines : Seconds(0.1));
  if (logs_) return to_standard_error(text() + "\n");
  is_shown_ = true;
  to_standard_error(fmt::format("\r{:<79.79}", text()));
}

std::string progress_bar(Index done, Index total) {
  constexpr Index width = 30;
  return fmt::format("[{:<{}}] {}/{}", std::string(done * width / std::max<Index>(total, 1), '#'), width,
                     done, total);
}

}  // namespace gradcheck
