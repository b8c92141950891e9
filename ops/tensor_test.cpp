#include "ops/tensor.h"

#include <gtest/gtest.h>

#include <numeric>

#include "ops/error.h"
#include "ops/parallel.h"

namespace gradcheck {
namespace {

TEST(Shape, ACopyHasEveryAxisAndNothingOfWhatItReplaced) {
  std::vector<Index> sizes(max_rank);
  std::iota(sizes.begin(), sizes.end(), 1);
  const Shape longest(sizes);
  Shape copy = longest;
  EXPECT_EQ(copy.sizes(), sizes);
  copy = Shape{7};
  EXPECT_EQ(copy.sizes(), std::vector<Index>{7});
  EXPECT_EQ(copy[1], 0);
  EXPECT_THROW(longest + copy, OpError);
}

TEST(Tensor, DataLivesAsLongAsItsLastOwner) {
  Tensor first = Tensor::of({2}, {3, 4});
  EXPECT_FALSE(first.is_shared());
  const Tensor view = first.viewed_as({1, 2});
  EXPECT_TRUE(view.is_shared());
  first = Tensor();
  EXPECT_FALSE(view.is_shared());
  EXPECT_EQ(view.at(1), 4);
}

TEST(Tensor, AnEmptyOneIsNotAnAbsentOne) {
  EXPECT_TRUE(Tensor::zeros({0}));
  EXPECT_FALSE(Tensor());
  EXPECT_FALSE(Tensor::placeholder({2}, DType::float64));
}

TEST(Tensor, ThreadsMayCopyOneAtOnce) {
  const Tensor shared = Tensor::zeros({1});
  set_thread_count(4);
  parallel_for(64, [&](Index) { EXPECT_TRUE(Tensors(2000, shared).back().is_shared()); });
  set_thread_count(1);
  EXPECT_FALSE(shared.is_shared());
}

#ifdef GRADCHECK_SANITIZED
double read_unchecked(const Tensor& tensor, Index i) {
  const volatile double* const data = tensor.floats().data();
  return data[i];
}

TEST(TensorDeathTest, TheSanitizerSeesAReadJustOutsideEitherEnd) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  for (const Index i : {-3, -2, -1, 3})
    EXPECT_DEATH(read_unchecked(Tensor::zeros({3}), i), "AddressSanitizer") << i;
  EXPECT_DEATH(read_unchecked(Tensor::zeros({0}), 0), "AddressSanitizer");
}
#endif

}  // namespace
}  // namespace gradcheck
