#pragma once

#include <chrono>

#include "ops/context.h"

namespace gradcheck {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline Clock::time_point from_now(Seconds delay) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(delay);
}

/// Unwinds the case in hand once the context's `stop_signal` is set.
struct Interrupted {};

inline void throw_if_interrupted() {
  if (run_context().stop_signal != 0) throw Interrupted();
}

}  // namespace gradcheck
