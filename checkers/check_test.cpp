#include <gtest/gtest.h>

#include <cmath>

#include "checkers/case/generator.h"
#include "checkers/case/reference.h"
#include "checkers/function/claim.h"
#include "checkers/io/files.h"
#include "checkers/testing.h"
#include "ops/kernels/arithmetic.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

using Span = std::span<double>;

Outcome check_builtin(const std::string& spec, const CheckOptions& options = {}) {
  BuiltinTarget target;
  return check(case_from(spec), target, options);
}

Outcome check_faulty(const std::string& spec, const FaultyTarget::Fault& fault,
                     const CheckOptions& options = {}) {
  FaultyTarget target(0, fault, options.order);
  return check(case_from(spec), target, options);
}

std::optional<FindingKind> kind_of(const Outcome& outcome) {
  return outcome.findings.empty() ? std::nullopt : std::optional(outcome.findings[0].kind);
}

TEST(Check, RightOpsNeverFailAndAreSeldomInconclusive) {
  BuiltinTarget target;
  int inconclusive = 0;
  int cases = 0;
  for (const Op& op : catalogue()) {
    for (int number = 0; number < 12; ++number, ++cases) {
      Draw draw(stable_hash(op.name(), number));
      const Case made = generate_case(op, draw);
      const Outcome outcome = check(
          made, target, {.order = 1 + number % 2, .full = number % 4 == 0 && made.element_count() < 500});
      EXPECT_TRUE(outcome.findings.empty()) << describe(made);
      inconclusive += static_cast<int>(outcome.verdict != Verdict::pass);
    }
  }
  EXPECT_LT(inconclusive * 100, cases);
}

TEST(Check, AnExpectedValueThatIsOffByOneInAHundredThousandFails) {
  const auto with = [](const char* output, const char* gradient) {
    return check_builtin(
        fmt::format(R"({{"op": "gather", "inputs": {{"x": [1, 2], "indices": [1, 1]}}, "dy": [1, 2],
      "expect": {{"output": [2, {}], "grads": {{"x": [0, {}]}}}}}})",
                    output, gradient));
  };
  EXPECT_EQ(with("2", "3").verdict, Verdict::pass);
  EXPECT_EQ(kind_of(with("2.00001", "3")), FindingKind::wrong_forward);
  EXPECT_EQ(kind_of(with("2", "3.00001")), FindingKind::wrong_gradient);
}

TEST(Check, AFindingNamesTheEntryUnderTheSpecsOwnDy) {
  const Outcome outcome = check_faulty(
      R"({"op": "gather", "inputs": {"x": {"shape": [4]}, "indices": [3, 0, 3]}, "dy": [0.75, 1, 0.5]})",
      editing([](Span g, const Tensors& dys) { g[3] = dys[0].at(2); }));
  const Finding& finding = outcome.findings.at(0);
  const Mismatch entry = finding.entry.value_or(Mismatch());
  EXPECT_EQ(entry.index, std::vector<Index>{3});
  EXPECT_EQ(entry.got, 0.5);
  EXPECT_NEAR(entry.expected, 1.25, 1e-9);
  EXPECT_EQ(finding.jacobian.value_or(Mismatch()).index, std::vector<Index>{0});
  EXPECT_EQ(finding.diagnosis, "repeated indices overwrite each other; they must add");
  EXPECT_EQ(finding.map, ". . . x");
}

TEST(Check, AnErrorOfTheStatedResolutionIsCaught) {
  for (const char* op : {"tanh", "softmax", "reduce_sum", "cumsum"}) {
    const std::string spec =
        fmt::format(R"({{"op": "{}", "inputs": {{"x": {{"shape": [20, 30], "range": [-1, 1]}}}}}})", op);
    const double resolution = check_builtin(spec).resolution.value_or(Resolution()).value;
    EXPECT_LT(resolution, 1e-4);
    const auto fault = editing([&](Span g, const Tensors&) {
      double squares = 0;
      for (const double v : g) squares += v * v;
      g[17] += resolution * std::sqrt(squares / static_cast<double>(g.size()));
    });
    EXPECT_EQ(check_faulty(spec, fault).verdict, Verdict::fail) << op;
  }
}

TEST(Check, ASmallWrongEntryBesideHugeRightOnes) {
  const Outcome outcome =
      check_faulty(R"({"op": "mul", "inputs": {"a": [1, 1, 1], "b": [1e12, 1e-9, 3e12]}})",
                   editing([](Span g, const Tensors&) { g[1] *= 1.01; }));
  EXPECT_EQ(kind_of(outcome), FindingKind::wrong_gradient);
}

TEST(Check, AtATieAnyValidSubgradientPassesAndOthersFail) {
  const auto sharing = [](double first, double second) {
    return check_faulty(R"({"op": "reduce_max", "inputs": {"x": [2, 2, 1]}})",
                        [=](const auto& right, const Tensors& dys) {
                          const Tensor g = right(dys);
                          return g.at(0) == g.at(1) ? Tensor::of({3}, {first, second, 0}) * dys[0].at(0) : g;
                        })
        .verdict;
  };
  EXPECT_EQ(sharing(1, 0), Verdict::pass);
  EXPECT_EQ(sharing(0.3, 0.7), Verdict::pass);
  EXPECT_EQ(sharing(1, 1), Verdict::fail);
  EXPECT_EQ(sharing(0, 0), Verdict::fail);
  EXPECT_EQ(sharing(2, -1), Verdict::fail);
}

TEST(Check, WideTiesAndThousandsOfKinksPass) {
  for (const char* op : {"sort", "relu", "reduce_max"}) {
    const Outcome outcome = check_builtin(
        fmt::format(R"({{"op": "{}", "inputs": {{"x": {{"shape": [1000], "range": [0, 0]}}}}}})", op));
    EXPECT_EQ(outcome.verdict, Verdict::pass) << op << ": " << outcome.reason;
  }
}

TEST(Check, AGradientThatIsNothingButRoundingIsNoFinding) {
  for (const int side : {3, 5, 9, 17}) {
    const std::string spec =
        fmt::format(R"({{"op": "det", "inputs": {{"x": {{"shape": [{0}, {0}], "range": [1, 1]}}}}}})", side);
    EXPECT_NE(check_builtin(spec).verdict, Verdict::fail) << side;
  }
}

TEST(Check, WhatCannotBeToldIsInconclusive) {
  for (const char* spec :
       {R"({"op": "sqrt", "inputs": {"x": [0, 1]}})", R"({"op": "log", "inputs": {"x": [-1, 1]}})",
        R"({"op": "exp", "inputs": {"x": [1000]}})", R"({"op": "add", "inputs": {"a": [1e30], "b": [1]}})",
        R"({"op": "neg", "inputs": {"x": [1]}, "wrt": []})"}) {
    const Outcome outcome = check_builtin(spec);
    EXPECT_EQ(outcome.verdict, Verdict::inconclusive) << spec;
    EXPECT_FALSE(outcome.reason.empty());
  }
}

TEST(Check, FaultsBeyondValues) {
  const std::string spec = R"({"op": "tanh", "inputs": {"x": [0.5, -1, 2]}})";
  EXPECT_EQ(kind_of(check_faulty(spec, [](const auto&, const Tensors&) { return Tensor(); })),
            FindingKind::missing_gradient);
  EXPECT_EQ(kind_of(check_faulty(spec,
                                 [](const auto&, const Tensors&) {
                                   return Tensor::zeros({3, 1});
                                 })),
            FindingKind::wrong_shape);
  EXPECT_EQ(kind_of(check_faulty(spec, editing([](Span g, const Tensors&) { g[1] = std::nan(""); }))),
            FindingKind::non_finite_gradient);
  int calls = 0;
  EXPECT_EQ(kind_of(check_faulty(spec, editing([&](Span g, const Tensors&) { g[0] += 1e-3 * ++calls; }))),
            FindingKind::nondeterministic);
  EXPECT_EQ(
      check_faulty(spec, editing([&](Span g, const Tensors&) { g[0] *= 1 + 4e-16 * (++calls % 3); })).verdict,
      Verdict::pass);
  const Outcome clipped = check_faulty(spec, [](const auto& right, const Tensors& dys) {
    return right({map(dys[0], [](double v) { return std::clamp(v, -5.0, 5.0); })});
  });
  EXPECT_EQ(clipped.findings.at(0).diagnosis, "the backward pass is not linear in dy");
}

TEST(Check, NumericFalseChecksOnlyTheExpectedGradient) {
  const std::string spec =
      R"({"op": "neg", "inputs": {"x": [1]}, "dy": [2], "numeric": false, "expect": {"grads": {"x": [2]}}})";
  EXPECT_EQ(check_faulty(spec, editing([](Span g, const Tensors&) { g[0] = -g[0]; })).verdict, Verdict::pass);
  EXPECT_EQ(check_builtin(spec).verdict, Verdict::fail);
}

TEST(Check, SecondOrder) {
  const std::string spec = R"({"op": "softmax", "inputs": {"x": [0.5, -1, 2]}})";
  EXPECT_EQ(check_faulty(spec, editing([](Span g, const Tensors&) { g[2] *= 1.001; }), {.order = 2})
                .findings.at(0)
                .order,
            2);
  EXPECT_EQ(check_builtin(R"({"op": "softmax", "inputs": {"x": [100, 0.5, -1000]}})", {.order = 2}).verdict,
            Verdict::pass);
}

TEST(Check, ManyInputsCostNoMoreCallsThanAFewAndOneWrongOneIsFound) {
  std::string inputs;
  for (int k = 0; k < 200; ++k) inputs += fmt::format(R"({}"x{}": {{"shape": [2]}})", k > 0 ? ", " : "", k);
  const std::string spec = fmt::format(R"({{"op": "concat", "inputs": {{{}}}}})", inputs);
  const Outcome right = check_builtin(spec);
  EXPECT_EQ(right.verdict, Verdict::pass);
  EXPECT_LT(right.forward_calls, 20);
  FaultyTarget target(137, editing([](Span g, const Tensors&) { g[1] *= 1.001; }));
  EXPECT_EQ(check(case_from(spec), target, {}).findings.at(0).input, "x137");
}

TEST(Check, TheGradientOfManyOutputsTakesLittleMoreMemoryThanTheInput) {
  const Case made = case_from(R"({"op": "unstack", "inputs": {"x": {"shape": [1000, 100]}}})");
  const Tensor x = track(made.inputs[0]);
  const Tensors parts = run_reference(made, {x});
  const ElementBudget budget;  // 100 million, which a full-sized gradient for each part would pass.
  EXPECT_TRUE(identical(backward(parts, parts, {x})[0].dense(), x));
}

TEST(Check, AProductCountsOnlyItsFactorsAndItselfAgainstTheLimit) {
  const std::string spec =
      R"({"op": "matmul", "inputs": {"a": {"shape": [20, 20]}, "b": {"shape": [20, 20]}}})";
  set_element_limit(1200);
  EXPECT_NO_THROW(case_from(spec));
  set_element_limit(1199);
  EXPECT_THROW(case_from(spec), InputError);
  set_element_limit(default_element_limit);
}

TEST(FullMode, CatchesEachSingleWrongJacobianEntryZerosIncluded) {
  const std::string spec =
      R"({"op": "conv2d", "inputs": {"x": {"shape": [1, 4, 4, 1]}, "filter": {"shape": [2, 2, 1, 1]}}})";
  for (Index entry = 0; entry < Index{16} * 9; ++entry) {
    const Outcome outcome = check_faulty(
        spec, editing([&](Span g, const Tensors& dys) { g[entry % 16] += 1e-5 * dys[0].at(entry / 16); }),
        {.full = true});
    EXPECT_EQ(outcome.findings.at(0).jacobian.value_or(Mismatch()).index,
              (std::vector<Index>{0, entry / 16 / 3, entry / 16 % 3, 0}));
  }
}

TEST(FullMode, CatchesAnEntryFarFromTheDiagonalAtTwiceItsResolution) {
  const std::string spec = R"({"op": "tanh", "inputs": {"x": {"shape": [40000]}}})";
  const auto fault = editing([](Span g, const Tensors& dys) { g[30001] += 1e-5 * dys[0].at(12); });
  EXPECT_EQ(check_faulty(spec, fault, {.full = true}).verdict, Verdict::fail);
}

TEST(FullMode, ALongAxisCostsFewerCallsThanItHasSlices) {
  const Outcome outcome =
      check_builtin(R"({"op": "tanh", "inputs": {"x": {"shape": [400]}}})", {.full = true});
  EXPECT_EQ(outcome.verdict, Verdict::pass);
  EXPECT_LT(outcome.forward_calls, 100);
}

TEST(FullMode, CatchesAWrongEntryWhetherOrNotGroupsOfSlicesShowThePattern) {
  for (const char* op : {"tanh", "cumsum"}) {
    const std::string spec = fmt::format(R"({{"op": "{}", "inputs": {{"x": {{"shape": [150]}}}}}})", op);
    EXPECT_EQ(check_builtin(spec, {.full = true}).verdict, Verdict::pass) << op;
    for (Index output = 0; output < 150; output += 13) {
      const auto fault = editing([&](Span g, const Tensors& dys) { g[65] += 1e-5 * dys[0].at(output); });
      const Outcome outcome = check_faulty(spec, fault, {.full = true});
      EXPECT_EQ(outcome.findings.at(0).jacobian.value_or(Mismatch()).index, std::vector<Index>{output}) << op;
    }
  }
}

#ifndef GRADCHECK_SANITIZED  // These would take minutes there.
TEST(Large, OneWrongEntryAmongAMillion) {
  const Outcome outcome =
      check_faulty(R"({"op": "tanh", "inputs": {"x": {"shape": [1000000]}}})",
                   editing([](Span g, const Tensors&) { g[765432] *= 1.01; }), {.thorough = false});
  EXPECT_EQ(outcome.findings.at(0).entry.value_or(Mismatch()).index, std::vector<Index>{765432});
}

TEST(Large, OneEntryThatIsOnePercentWrongInEachBenchmarkWorkload) {
  set_thread_count(2);
  SpecList list;
  add_specs(read_file(SOURCE_DIR "/corpora/speed/large.jsonl"), "large.jsonl", list);
  ASSERT_EQ(list.specs.size(), 3U);
  for (const Spec& spec : list.specs) {
    const Case workload = read_case(spec, {});
    const Index row = workload.nodes[0].op == "gather" ? workload.inputs[1].integers()[100] : 100;
    const Index entry = row * workload.inputs[0].shape().last() + 77;
    FaultyTarget target(0, editing([&](Span g, const Tensors&) { g[entry] *= 1.01; }));
    const Outcome outcome = check(workload, target, {.thorough = false});
    EXPECT_EQ(outcome.findings.at(0).entry.value_or(Mismatch()).index, (std::vector<Index>{row, 77}))
        << spec.name;
  }
  set_thread_count(1);
}

#endif

}  // namespace
}  // namespace gradcheck
