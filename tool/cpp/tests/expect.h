#pragma once

#include <cmath>

#include "gradcheck/gtest.hpp"

using Span = std::span<const double>;
using Values = std::vector<double>;

/// Whether the result has this verdict, and its report these words.
inline testing::AssertionResult says(const gradcheck::Result& result, const std::string& verdict,
                                     const std::string& words) {
  if (result.verdict() == verdict && result.report().find(words) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "expected " << verdict << " and '" << words << "' in:\n" << result;
}
