#pragma once

#include <string>
#include <vector>

#include "ops/shape.h"

namespace gradcheck {

/// What a repro script runs around its own call, for a fault that needs earlier ones.
struct Sequence {
  std::vector<std::string> earlier;  ///< A script for each case that comes first.
  Index rounds = 1;                  ///< How often the last is run at most, for a fault that counts calls.
};

/// One Python or JavaScript program that runs them all. A script in another language is returned as it is: a
/// plugin's is given the sequence as it is written.
std::string in_one_process(const Sequence& sequence, const std::string& last);

}  // namespace gradcheck
