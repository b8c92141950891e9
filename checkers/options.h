#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "checkers/case/ways.h"
#include "checkers/interrupt.h"

namespace gradcheck {

struct CheckOptions {
  std::uint64_t seed = 0;
  int order = 1;
  bool full = false;
  Seconds timeout{120};
  /// Whether to name the cause of a finding, which is wasted while fuzzing and shrinking.
  /// It never changes a verdict.
  bool thorough = true;
  /// Whether a failure is run again in a new worker, if an earlier case could have caused it.
  bool confirms = true;
  /// Whether to go on past a wrong gradient, for faults in other inputs and ways, which a baseline would
  /// hide.
  bool looks_further = false;
  Ways skipped = {};
  AskedWays ways = {};
  /// When the whole run must end. Unlike the timeout, it also stops a check that follows a mismatch.
  Clock::time_point deadline = Clock::time_point::max();
  /// Told, from any thread, how far a slow case has come; and what long work is about to cost.
  std::function<void(const std::string&)> on_progress = {};
  std::function<void(const std::string&)> on_notice = {};
};

}  // namespace gradcheck
