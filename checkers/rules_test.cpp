// The three rules of a verdict, over generated cases in every dtype.
#include <gtest/gtest.h>

#include "checkers/case/generator.h"
#include "checkers/function/claim.h"
#include "checkers/testing.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

#ifdef GRADCHECK_SANITIZED
constexpr std::size_t rule_stride = 12;
#else
constexpr std::size_t rule_stride = 1;
#endif

/// A case whose op counts as a user's own, so that it has no oracle but itself.
struct Specimen {
  Case made;
  DType dtype;

  /// With the gradient of its first input times `factor`, in its own dtype alone.
  [[nodiscard]] Outcome judged(double factor, Means means = {}) const {
    means.is_library = false;
    means.only_in = dtype;
    FaultyTarget target(
        made.wrt[0], [factor](const auto& right, const Tensors& dys) { return right(dys) * factor; }, 1,
        means);
    return check(made, target, {.thorough = false});
  }
};

std::vector<Specimen> specimens(std::uint64_t seed) {
  std::vector<Specimen> all;
  for (std::size_t k = 0; k < catalogue().size(); k += rule_stride) {
    for (const DType dtype : {DType::float64, DType::float32, DType::float16, DType::bfloat16}) {
      Draw draw(stable_hash(catalogue()[k].name(), seed++));
      Case made = generate_case(catalogue()[k], draw, false);
      made.name = fmt::format("{}/{}", made.op_label(), seed);
      made.nodes[0].reference = nullptr;
      made.wrt.resize(1);
      convert_floats(made, dtype);
      all.push_back({std::move(made), dtype});
    }
  }
  return all;
}

TEST(Rules, ScaleChangesNothing) {
  for (const Specimen& specimen : specimens(1)) {
    if (specimen.dtype == DType::float16) continue;  // Its range has no room for it.
    for (const double factor : {1.0, 0.0, 1.25}) {
      const Verdict plain = specimen.judged(factor).verdict;
      for (const double scale : {0x1p-30, 0x1p30}) {
        const Outcome scaled = specimen.judged(factor, {.scale = scale});
        EXPECT_EQ(name_of(scaled.verdict), name_of(plain)) << describe(specimen.made) << " times " << scale
                                                           << ", factor " << factor << ": " << scaled.reason;
      }
    }
  }
}

TEST(Rules, OnlyFinerEvidenceOverturns) {
  int refused = 0;
  for (const Specimen& specimen : specimens(2)) {
    bool was_seen = false;
    for (const double error : {1e-5, 1e-3, 3e-2, 0.5}) {
      const Outcome outcome = specimen.judged(1 + error);
      const bool passes = outcome.verdict == Verdict::pass;
      EXPECT_FALSE(passes && was_seen)
          << describe(specimen.made) << ": a smaller error than " << error << " was seen";
      // What a check with no float64 convicts at half the size, one with it must not pass.
      if (passes && specimen.dtype != DType::float64 && outcome.has_gradient) {
        EXPECT_NE(specimen.judged(1 + error / 2, {.has_float64 = false}).verdict, Verdict::fail)
            << describe(specimen.made) << " off by " << error;
      }
      if (passes && outcome.has_gradient && !outcome.resolution->absolute) {
        EXPECT_GE(outcome.resolution->value, error) << describe(specimen.made);
      }
      was_seen = was_seen || !passes;
    }
    refused += static_cast<int>(was_seen);
  }
  EXPECT_GT(refused, 0);
}

TEST(Rules, APassMeansSomething) {
  int relative = 0;
  int within_noise = 0;
  const std::vector<Specimen> all = specimens(3);
  for (const Specimen& specimen : all) {
    const Outcome right = specimen.judged(1);
    EXPECT_NE(right.verdict, Verdict::fail) << describe(specimen.made);
    // An absolute resolution says that the true gradient is zero to within its noise.
    if (right.verdict != Verdict::pass || !right.has_gradient || right.resolution->absolute) continue;
    ++relative;
    for (const double factor : {0.0, 2.0}) {
      const Outcome wrong = specimen.judged(factor);
      if (wrong.verdict != Verdict::pass) continue;
      ++within_noise;
      EXPECT_TRUE(wrong.resolution->absolute) << describe(specimen.made) << " times " << factor;
    }
  }
  EXPECT_LE(within_noise, relative / 100 + 2);
  EXPECT_GT(relative, 0.8 * static_cast<double>(all.size()));
}

}  // namespace
}  // namespace gradcheck
