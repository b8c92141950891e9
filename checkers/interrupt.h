#pragma once

#include <atomic>
#include <chrono>

namespace gradcheck {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline Clock::time_point from_now(Seconds delay) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(delay);
}

/// The signal that asked the run to stop, or 0.
inline std::atomic<int> stop_signal = 0;

/// Unwinds the case in hand after such a signal.
struct Interrupted {};

inline void throw_if_interrupted() {
  if (stop_signal != 0) throw Interrupted();
}

}  // namespace gradcheck
