#pragma once

#include <atomic>
#include <memory>

#include "ops/limits.h"

namespace gradcheck {

class Pool;

/// What a run shares with the threads that help it. Each thread of the caller's has its own, so runs in one
/// process know nothing of each other.
struct RunContext {
  Index element_limit = default_element_limit;
  std::atomic<int> stop_signal = 0;  ///< The signal that asked the run to stop, or 0.
  std::shared_ptr<Pool> pool;        ///< Null for one thread.
};

/// The calling thread's own, or that of the thread whose pool it is in.
RunContext& run_context();

}  // namespace gradcheck
