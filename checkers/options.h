#pragma once

#include <cstdint>

#include "checkers/interrupt.h"

namespace gradcheck {

struct CheckOptions {
  std::uint64_t seed = 0;
  int order = 1;
  bool full = false;
  Seconds timeout{120};
  /// Off while fuzzing and shrinking, where a diagnosis is wasted, and so are differences on a
  /// gradient that equals the reference's.
  bool thorough = true;
  /// Whether a failure is run again in a new worker, if an earlier case could have caused it.
  bool confirms = true;
};

}  // namespace gradcheck
