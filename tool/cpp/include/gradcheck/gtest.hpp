#pragma once

#include <gtest/gtest.h>

#include "gradcheck/gradcheck.hpp"

namespace gradcheck::inline cpp::detail {

inline testing::AssertionResult has_passed(const char* expression, const Result& result) {
  if (result) return testing::AssertionSuccess();
  return testing::AssertionFailure() << expression << "\n" << result.report();
}

}  // namespace gradcheck::inline cpp::detail

/// Each fails the test, with the report, unless the verdict is a pass.
#define EXPECT_GRADS(...) \
  GTEST_ASSERT_(::gradcheck::detail::has_passed(#__VA_ARGS__, (__VA_ARGS__)), GTEST_NONFATAL_FAILURE_)
#define ASSERT_GRADS(...) \
  GTEST_ASSERT_(::gradcheck::detail::has_passed(#__VA_ARGS__, (__VA_ARGS__)), GTEST_FATAL_FAILURE_)
