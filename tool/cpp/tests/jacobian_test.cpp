// Slips, and scales.
#include "expect.h"

namespace {

using Edit = std::function<void(Values&)>;

/// Three outputs of four inputs, with no two entries of the Jacobian alike.
gradcheck::Result check_edited(const Edit& edit, const gradcheck::Options& options = {}) {
  const auto f = [](Span x) {
    Values y(3);
    for (int k = 0; k < 12; ++k) y[k / 4] += std::sin((k + 1) * x[k % 4]);
    return y;
  };
  const auto jacobian = [&](Span x) {
    Values j(12);
    for (int k = 0; k < 12; ++k) j[k] = (k + 1) * std::cos((k + 1) * x[k % 4]);
    edit(j);
    return j;
  };
  return gradcheck::check_jacobian(f, jacobian, {0.3, -0.7, 1.1, 0.2}, options);
}

Edit each(const std::function<double(const Values&, int)>& entry) {
  return [entry](Values& j) {
    const Values right = j;
    for (int k = 0; k < 12; ++k) j[k] = entry(right, k);
  };
}

TEST(Jacobian, SlipsAreNamed) {
  EXPECT_GRADS(check_edited([](Values&) {}));
  const std::vector<std::pair<Edit, std::string>> slips{
      {each([](const Values& j, int k) { return j[k % 3 * 4 + k / 3]; }), "written column-major"},
      {each([](const Values& j, int k) { return j[k % 4 * 3 + k / 4]; }), "read column-major"},
      {each([](const Values& j, int k) { return -j[k]; }), "the sign is wrong in the Jacobian"},
      {each([](const Values& j, int k) { return k % 4 == 2 ? -j[k] : j[k]; }),
       "the sign is wrong in column 2"},
      {each([](const Values& j, int k) { return j[k % 2 == 1 ? k ^ 2 : k]; }),
       "columns 1 and 3 of the Jacobian are swapped"},
      {each([](const Values& j, int k) { return j[k < 8 ? k ^ 4 : k]; }),
       "rows 0 and 1 of the Jacobian are swapped"},
      {each([](const Values& j, int k) { return j[k / 4 * 4 + (k + 3) % 4]; }),
       "what belongs in column 3 comes first"},
      {each([](const Values& j, int k) { return k % 4 < 3 ? j[k % 4 * 4 + k / 4] : j[k]; }),
       "columns 0 to 2 is transposed"},
      {each([](const Values& j, int k) { return k >= 8 ? 0 : j[k]; }), "row 2 is left unwritten"},
      {each([](const Values& j, int k) { return j[k] / 2; }), "multiplied by 0.5 in the Jacobian"},
      {each([](const Values& j, int k) { return j[k] * (k < 4 ? 2 : 3); }), "multiplied by 2, 3, 3"},
      {each([](const Values& j, int k) { return k % 4 == 1 ? j[k] + 1 : j[k]; }), "confined to column 1"}};
  for (const auto& [edit, words] : slips) EXPECT_TRUE(says(check_edited(edit), "fail", words));
}

TEST(Jacobian, OneEntryIsFoundAndNoSlipInvented) {
  for (std::size_t k = 0; k < 12; ++k) {
    const gradcheck::Result::Finding finding =
        check_edited([&](Values& j) { j[k] *= 1 + 1e-5; }).findings().at(0);
    EXPECT_EQ(finding.entry.value().row * 4 + finding.entry.value().column, k);
    EXPECT_NEAR(finding.entry.value().got / finding.entry.value().expected, 1 + 1e-5, 1e-7);
    EXPECT_EQ(finding.cause, "");
  }
}

TEST(Jacobian, AToleranceIsAShareOfTheLargestEntry) {
  double largest = 0;
  EXPECT_GRADS(check_edited([&](Values& j) { largest = largest == 0 ? std::abs(j[10]) : largest; }));
  EXPECT_TRUE(says(check_edited([&](Values& j) { j[0] += 0.9e-3 * largest; }, {.tolerance = 1e-3}), "pass",
                   "tolerance of 0.001"));
  EXPECT_TRUE(says(check_edited([&](Values& j) { j[0] += 3e-3 * largest; }, {.tolerance = 1e-3}), "fail",
                   "row 0, column 0"));
}

/// A function that is curved in every input, in units that differ by many powers of ten.
template <class T>
void expect_each_entry_is_judged(const std::array<T, 3>& units, const std::array<T, 2>& sizes, T error) {
  for (int wrong = -1; wrong < 6; ++wrong) {
    const auto f = [&](std::span<const T> x) {
      const T a = x[0] / units[0], b = x[1] / units[1], c = x[2] / units[2];
      return std::array{sizes[0] * (std::log(a) * b + std::sin(c)), sizes[1] * (a / b + std::exp(c))};
    };
    const auto jacobian = [&](std::span<const T> x) {
      const T a = x[0] / units[0], b = x[1] / units[1], c = x[2] / units[2];
      std::array<T, 6> j{b / a, std::log(a), std::cos(c), 1 / b, -a / (b * b), std::exp(c)};
      for (int k = 0; k < 6; ++k) j[k] *= sizes[k / 3] / units[k % 3] * (k == wrong ? 1 + error : 1);
      return j;
    };
    const gradcheck::Result result =
        gradcheck::check_jacobian(f, jacobian, std::array<T, 3>{T(2.7) * units[0], T(1.3) * units[1], 0});
    EXPECT_EQ(result.verdict(), wrong < 0 ? "pass" : "fail") << wrong << " at " << units[0] << "\n" << result;
  }
}

TEST(Jacobian, UnitsChangeNothing) {
  expect_each_entry_is_judged<double>({500, 1e-7, 1}, {1, 1}, 1e-4);
  expect_each_entry_is_judged<double>({1e-30, 1e20, 1e-12}, {1e15, 1e-25}, 1e-4);
  expect_each_entry_is_judged<double>({1e9, 1e-3, 1e4}, {1e-9, 1e9}, 1e-3);
  expect_each_entry_is_judged<float>({1, 1, 1}, {1, 1}, 0.02F);
  expect_each_entry_is_judged<float>({500, 1e-7F, 1e-4F}, {1e6F, 1e-6F}, 0.02F);
}

TEST(Jacobian, ATinyLinearCoefficientHidesNothing) {
  for (int zeroed = -1; zeroed < 2; ++zeroed) {
    const auto f = [](Span x) { return 0.4 * x[0] + 1e20 * x[1]; };
    const auto gradient = [&](Span) { return Values{zeroed == 0 ? 0 : 0.4, zeroed == 1 ? 0 : 1e20}; };
    EXPECT_EQ(gradcheck::check_gradient(f, gradient, {500, 1e-20}).verdict(), zeroed < 0 ? "pass" : "fail");
  }
}

TEST(Jacobian, OneInputMayNeedTwoUnits) {
  const auto check = [](double first, double second) {
    return gradcheck::check_jacobian(
        [](double x) {
          return Values{std::log(x), (1 + x) - 1};
        },
        [&](double x) {
          return Values{first / x, second};
        },
        1e-20);
  };
  EXPECT_GRADS(check(1, 1));
  EXPECT_TRUE(says(check(1.001, 1), "fail", "row 0"));
  EXPECT_TRUE(says(check(1, 1.001), "fail", "row 1"));
}

TEST(Jacobian, ADoubtNamesTheUsersElement) {
  const auto f = [](Span x) { return Values{std::log(x[0]), x[0], std::sqrt(x[1])}; };
  const auto jacobian = [](Span x) { return Values{1 / x[0], 0, 1, 0, 0, 0.5 / std::sqrt(x[1])}; };
  EXPECT_TRUE(says(gradcheck::check_jacobian(f, jacobian, {1e-9, 0}), "inconclusive", "x[1]"));
}

TEST(Jacobian, AFaintEntryIsSeenOrSaidToBeHidden) {
  const auto check = [](double weight, double error) {
    return gradcheck::check_gradient([&](Span x) { return weight * x[0] * x[0] + std::sin(x[1]); },
                                     [&](Span x) {
                                       return Values{2 * weight * x[0], error * std::cos(x[1])};
                                     },
                                     {1.5, 0.5});
  };
  EXPECT_GRADS(check(1e8, 1));
  EXPECT_TRUE(says(check(1e8, 1.01), "fail", "entry 1"));
  EXPECT_TRUE(says(check(1e18, -1), "inconclusive", "element 1 of x"));
}

TEST(Jacobian, ASmallAngleBranchMayDropWhatIsNegligible) {
  const auto check = [](double angle, double threshold) {
    return gradcheck::check_jacobian(
        [](Span x) {
          return Values{x[0] + x[1] * x[1], x[1]};
        },
        [&](Span x) {
          return Values{1, std::abs(x[1]) < threshold ? 0 : 2 * x[1], 0, 1};
        },
        {0, angle});
  };
  EXPECT_GRADS(check(1e-9, 1e-8));
  EXPECT_EQ(check(1e-4, 1e-3).verdict(), "fail");
}

TEST(Jacobian, ATinyTermIsWrongIfItStaysWrongWhenItGrows) {
  const auto distorted = [](Span x) { return Values{500 * x[0] + x[1] * x[2], 500 * x[1]}; };
  const auto jacobian = [](Span x) { return Values{500, -x[2], x[1], 0, 500, 0}; };
  EXPECT_TRUE(says(gradcheck::check_jacobian(distorted, jacobian, {0.2, 0.1, 1e-8}), "fail",
                   "the sign is wrong in row 0, column 1"));
}

TEST(Jacobian, WhatRoundingLeavesOfACancellationIsNoSlope) {
  for (int k = 1; k <= 20; ++k) {
    const double residue = std::pow(std::sin(k), 2) + std::pow(std::cos(k), 2) - 1;
    const auto f = [&](double a, double b) { return Values{a + residue * b, (b + k) - k}; };
    EXPECT_GRADS(gradcheck::check_jacobian(
        f,
        [](double, double) {
          return Values{1, 0, 0, 1};
        },
        0.0, 0.0));
  }
}

TEST(Jacobian, ATermThatIsRoundedAwayNearZeroIsStillThere) {
  for (const double sign : {1, -1}) {
    const auto f = [](double a) { return (1 + std::sin(a) + (1 - std::cos(a))) - 1; };
    const auto slope = [&](double a) { return std::cos(a) + sign * std::sin(a); };
    for (const double angle : {1e-6, 3e-6, 1e-5})
      EXPECT_EQ(gradcheck::check_gradient(f, slope, angle).verdict(), sign > 0 ? "pass" : "fail") << angle;
  }
}

TEST(Jacobian, CancellationInTheFunctionConvictsNoRightSlope) {
  const auto f = [](double a) { return (1 - std::cos(a)) / a; };
  const auto slope = [](double a) {
    return std::abs(a) < 1e-3 ? 0.5 - a * a / 8 : std::sin(a) / a - (1 - std::cos(a)) / (a * a);
  };
  for (const double angle : {1e-7, 3e-7, 1e-6, 3e-6, 1e-5}) {
    EXPECT_NE(gradcheck::check_gradient(f, slope, angle).verdict(), "fail") << angle;
    EXPECT_FALSE(gradcheck::check_gradient(
        f, [&](double a) { return 2 * slope(a); }, angle))
        << angle;
  }
}

TEST(Jacobian, AnOutputMayUnderflow) {
  for (int step = 0; step < 30; ++step) {
    const auto tail = [](std::span<const float> x) { return x[0] * std::exp(-x[1]); };
    const auto gradient = [&](std::span<const float> x) { return std::array{std::exp(-x[1]), -tail(x)}; };
    EXPECT_NE(gradcheck::check_gradient(tail, gradient, std::array{0.3F, 80.F + step}).verdict(), "fail")
        << step;
  }
}

TEST(Jacobian, KinksTakeAnySubgradient) {
  const auto check = [](double slope) {
    return gradcheck::check_gradient([](double x) { return std::abs(x); },
                                     [&](double x) { return x == 0 ? slope : std::copysign(1, x); }, 0.0);
  };
  EXPECT_GRADS(check(0));
  EXPECT_TRUE(says(check(2), "fail", "subgradient"));
}

TEST(Jacobian, AHessianIsHeldToItsGradient) {
  const auto gradient = [](Span x) { return Values{2 * x[0] * x[1], x[0] * x[0]}; };
  EXPECT_GRADS(gradcheck::check_hessian(gradient,
                                        [](Span x) {
                                          return Values{2 * x[1], 2 * x[0], 2 * x[0], 0};
                                        },
                                        {2, 3}));
  EXPECT_TRUE(says(gradcheck::check_hessian(gradient,
                                            [](Span x) {
                                              return Values{2 * x[1], 0, 2 * x[0], 0};
                                            },
                                            {2, 3}),
                   "fail", "only the lower triangle"));
}

TEST(Jacobian, ALargeGradientIsProbedInGroups) {
  Values x(2000);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = (2 + std::sin(i)) * (i % 2 == 0 ? 1e-9 : 1e3);
  const auto check = [&](double error) {
    const auto logs = [](Span v) {
      double sum = 0;
      for (const double element : v) sum += std::log(element);
      return sum;
    };
    const auto inverses = [&](Span v) {
      Values gradient(v.size());
      for (std::size_t i = 0; i < v.size(); ++i) gradient[i] = (i == 777 ? error : 1) / v[i];
      return gradient;
    };
    return gradcheck::check_gradient(logs, inverses, x);
  };
  EXPECT_GRADS(check(1));
  EXPECT_TRUE(says(check(1.05), "fail", "777"));
}

}  // namespace
