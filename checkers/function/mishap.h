#pragma once

#include <functional>

#include "checkers/outcome.h"

// Calls that leave the numerics with no numbers. They unwind as plain facts, and `attempt` alone
// says what a fact means for the verdict.
namespace gradcheck {

/// The op refused, or gave something unusable. Other calls may still work.
struct CallFailed {
  Failure failure;
  std::shared_ptr<Witness> witness;
};

/// The time is up, or the worker is lost.
struct CutShort {
  std::optional<TargetLost> lost = {};
  std::shared_ptr<Witness> witness = {};
  bool after_mismatch = false;
};

/// The request, cut down to one of its queries.
std::shared_ptr<Witness> witness_of(const Request& request, std::size_t query = 0);

/// `the backward pass`
std::string_view stage_of(Mode mode);

Assessment assess(const CallFailed& mishap);
Assessment assess(const CutShort& mishap);

/// What `work` returns, or what the mishap that ended it amounts to.
Assessment attempt(const std::function<Assessment()>& work);

}  // namespace gradcheck
