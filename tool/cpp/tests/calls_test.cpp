// The forms in which functions, inputs and options may be written.
#include <gtest/gtest-spi.h>

#include <cfenv>
#include <csignal>
#include <filesystem>
#include <thread>

#include "expect.h"

namespace {

Values cubes(Span x) {
  Values y;
  for (const double v : x) y.push_back(v * v * v);
  return y;
}

Values cubes_vjp(Span dy, Span x) {
  Values dx(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) dx[i] = 3 * x[i] * x[i] * dy[i];
  return dx;
}

Values three() { return {0.5, -2.0, 3.0}; }

const auto product = [](const auto& x) { return x[0] * x[1]; };
const auto product_gradient = [](const auto& x) { return std::array{x[1], x[0]}; };

TEST(Calls, AVjpPassesOrNamesTheEntry) {
  const gradcheck::Result right = gradcheck::check(cubes, cubes_vjp, three());
  EXPECT_TRUE(says(right, "pass", "verified to a resolution of"));
  EXPECT_LT(right.resolution().value(), 1e-4);
  const auto wrong = [](const Values& dy, const Values& x) {
    Values dx = cubes_vjp(dy, x);
    dx[1] *= 1.001;
    return dx;
  };
  const gradcheck::Result result = gradcheck::check(cubes, wrong, three());
  EXPECT_FALSE(result);
  EXPECT_EQ(result.findings().at(0).kind, "wrong_gradient");
  EXPECT_EQ(result.findings().at(0).entry.value().column, 1U);
  EXPECT_GRADS(gradcheck::check(cubes, wrong, three(), {.tolerance = 0.01}));
  const auto ignores_dy = [](Span /*dy*/, Span x) { return cubes_vjp(Values(3, 1), x); };
  EXPECT_EQ(gradcheck::check(cubes, ignores_dy, three()).verdict(), "fail");
}

TEST(Calls, InputsAndParametersMayDifferInType) {
  const double raw[] = {2, 3};
  EXPECT_GRADS(gradcheck::check_gradient(product, product_gradient, raw));
  EXPECT_GRADS(gradcheck::check_gradient(product, product_gradient, {2, 3}));
  EXPECT_GRADS(gradcheck::check_gradient(product, product_gradient, std::array{2.F, 3.F}));
  const auto by_pointer = [](const double* x) { return x[0] * x[1]; };
  const auto by_array = [](std::array<double, 2> x) { return std::pair{x[1], x[0]}; };
  EXPECT_GRADS(gradcheck::check_gradient(by_pointer, by_array, Span(raw)));
  EXPECT_TRUE(says(gradcheck::check_gradient(by_pointer, by_array, three()), "error",
                   "takes 2 numbers, but there are 3"));
  EXPECT_GRADS(gradcheck::check([](double x) { return std::sin(x); },
                                [](Span dy, double x) { return dy[0] * std::cos(x); }, 0.3));
}

TEST(Calls, SeveralInputsHaveNamesAndIntegersAreConstants) {
  const auto scaled = [](Span x, int power, double w) { return Values{w * std::pow(x[0], power), x[1]}; };
  const auto vjp = [](Span dy, Span x, int power, double w) {
    return std::tuple{Values{dy[0] * w * power * std::pow(x[0], power - 1), dy[1]},
                      -dy[0] * std::pow(x[0], power)};
  };
  const Values x{1.5, 2};
  EXPECT_TRUE(says(gradcheck::check(scaled, vjp, x, 3, 0.7, {.names = {"x", "power", "w"}}), "fail",
                   "with respect to w"));
  EXPECT_GRADS(gradcheck::check(scaled, vjp, x, 3, 0.7, {.wrt = {0}}));
  const auto sum = [](double a, double b, double c, double d, double e) { return a + b + c + d * e; };
  const auto gradient = [](double, double, double, double d, double e) { return Values{1, 1, 1, e, d}; };
  EXPECT_GRADS(
      gradcheck::check_gradient(sum, gradient, 1.0, 2.0, 3.0, 4.0, 5.0, gradcheck::Options{.seed = 1}));
}

TEST(Calls, AJacobianMayBeRowsBlocksOrABuffer) {
  const auto f = [](Span a, double b) { return Values{a[0] * b, a[0] * a[1], b}; };
  const Values a{2, 3};
  EXPECT_GRADS(gradcheck::check_jacobian(
      f,
      [](Span v, double b) {
        return std::vector<Values>{{b, 0, v[0]}, {v[1], v[0], 0}, {0, 0, 1}};
      },
      a, 5.0));
  EXPECT_GRADS(gradcheck::check_jacobian(
      f,
      [](Span v, double b) {
        return std::vector<Values>{{b, 0, v[1], v[0], 0, 0}, {v[0], 0, 1}};
      },
      a, 5.0));
  const auto of_numbers = [](double u, double v) { return Values{u * v, u}; };
  EXPECT_GRADS(gradcheck::check_jacobian(
      of_numbers,
      [](double u, double v) {
        return std::vector<Values>{{v, u}, {1, 0}};
      },
      2.0, 5.0));
  EXPECT_GRADS(gradcheck::check_jacobian(
      of_numbers,
      [](double u, double v) {
        return std::pair{Values{v, 1}, Values{u, 0}};
      },
      2.0, 5.0));
  const auto writes = [](const double* x, double* y) {
    y[0] = x[0] * x[1];
    y[1] = x[1];
    return true;
  };
  const auto writes_jacobian = [](Span x, std::span<double> j) { j[0] = x[1], j[1] = x[0], j[3] = 1; };
  EXPECT_GRADS(gradcheck::check_jacobian(writes, writes_jacobian, a, {.outputs = 2}));
  EXPECT_TRUE(says(gradcheck::check_jacobian(writes, writes_jacobian, a), "error", "Options::outputs"));
}

TEST(Calls, AValueThatComesWithTheGradientIsCompared) {
  const auto both = [](const Values& x, Values& gradient) {
    gradient = {x[1], x[0]};
    return x[0] * x[1];
  };
  EXPECT_GRADS(gradcheck::check_gradient(both, both, {2, 3}));
  EXPECT_TRUE(says(gradcheck::check_gradient([](Span x) { return x[0] * x[1] + 1; }, both, {2, 3}), "fail",
                   "the value changes when derivatives are asked for"));
}

TEST(Calls, ADomainLimitsTheDirections) {
  // Each is right only for a symmetric matrix, and on the unit circle.
  const auto det = [](Span m) { return m[0] * m[3] - m[1] * m[1]; };
  const auto gradient = [](Span m) { return Values{m[3], -m[1], -m[2], m[0]}; };
  const Values m{2, 0.5, 0.5, 3};
  EXPECT_EQ(gradcheck::check_gradient(det, gradient, m).verdict(), "fail");
  EXPECT_GRADS(
      gradcheck::check_gradient(det, gradient, m, {.shape = {{0, {2, 2}}}, .domain = {{"x", "spd"}}}));
  const auto cosine = [](Span u) { return u[0] / std::hypot(u[0], u[1]); };
  EXPECT_GRADS(gradcheck::check_gradient(cosine,
                                         [](Span) {
                                           return Values{1, 0};
                                         },
                                         {0.6, 0.8}, {.domain = {{0, "unit"}}}));
  EXPECT_TRUE(says(gradcheck::check_gradient(cosine,
                                             [](Span) {
                                               return Values{-1, 0};
                                             },
                                             {0.6, 0.8}, {.domain = {{0, "unit"}}}),
                   "fail", "sign"));
  const auto trace_of_square = [](Span r) {
    return r[0] * r[0] + r[1] * r[1] + r[2] * r[2] + r[3] * r[3] + r[1];
  };
  EXPECT_GRADS(gradcheck::check_gradient(trace_of_square,
                                         [](Span) {
                                           return Values{0, 1, 0, 0};
                                         },
                                         {0.6, 0.8, -0.8, 0.6},
                                         {.shape = {{0, {2, 2}}}, .domain = {{0, "orthogonal"}}}));
}

TEST(Calls, AReferenceAndASurrogate) {
  const auto rounded = [](Span x) { return Values{std::round(x[0]), std::round(x[1])}; };
  const auto through = [](Span dy, Span) { return Values(dy.begin(), dy.end()); };
  const auto same = [](Span x) { return Values(x.begin(), x.end()); };
  EXPECT_EQ(gradcheck::check(rounded, through, {0.3, 1.2}).verdict(), "fail");
  EXPECT_GRADS(gradcheck::check(rounded, through, {0.3, 1.2}, {.surrogate = same}));
  EXPECT_GRADS(gradcheck::check(cubes, cubes_vjp, three(), {.reference = cubes}));
  EXPECT_TRUE(
      says(gradcheck::check(cubes, cubes_vjp, three(), {.reference = same}), "fail", "wrong_forward"));
}

TEST(Calls, BadOptionsAreErrors) {
  const std::vector<std::pair<gradcheck::Options, std::string>> cases{
      {{.names = {"a", "b"}}, "2 names for 1 inputs"},
      {{.wrt = {"w"}}, "no float input 'w'"},
      {{.shape = {{0, {2, 2}}}}, "cannot be read as [2, 2]"},
      {{.domain = {{0, "unit"}}}, "not in the domain unit"},
      {{.domain = {{0, "round"}}}, "unknown domain"},
      {{.range = {{0, 0, 1}}}, "is not between 0 and 1"},
      {{.mode = "fast"}, "auto or full"},
      {{.timeout = 0}, "seconds above 0"},
      {{.tolerance = 2}, "a share below 1"},
      {{.dy = {1}}, "each of the 3 outputs"},
      {{.skip = {"vmap"}}, "ones or unasked"}};
  for (const auto& [options, words] : cases)
    EXPECT_TRUE(says(gradcheck::check(cubes, cubes_vjp, three(), options), "error", words));
  EXPECT_TRUE(says(gradcheck::check(cubes, cubes_vjp, Values()), "error", "nothing to check"));
  EXPECT_TRUE(says(gradcheck::check_gradient(cubes, cubes, three()), "error", "gives 3; use check_jacobian"));
}

TEST(Calls, MishapsAreNamed) {
  using Function = std::function<std::optional<Values>(Span)>;
  const auto check = [](const Function& f, const Function& jacobian, const gradcheck::Options& options = {}) {
    return gradcheck::check_jacobian(f, jacobian, {0.01}, options);
  };
  const Function log = [](Span x) { return Values{std::log(x[0])}; };
  const Function inverse = [](Span x) { return Values{1 / x[0]}; };
  const Function throws = [](Span) -> Values { throw std::runtime_error("no map loaded"); };
  EXPECT_TRUE(says(check(throws, inverse), "fail", "the function threw: no map loaded"));
  EXPECT_TRUE(says(check(log, throws), "fail", "the Jacobian threw: no map loaded"));
  EXPECT_TRUE(says(check([](Span) { return std::nullopt; }, inverse), "fail", "returned false"));
  EXPECT_TRUE(says(check(log,
                         [](Span) {
                           return Values{1, 2};
                         }),
                   "fail", "has 2 entries, but it needs 1 rows"));
  EXPECT_TRUE(says(check(log, [](Span) { return Values{NAN}; }), "fail", "non_finite_gradient"));
  EXPECT_TRUE(says(check([](Span) { return Values{NAN}; }, inverse), "inconclusive", "NaN"));
  EXPECT_TRUE(says(check([](Span x) { return Values{x[0] == 0.01 ? 1 : NAN}; }, inverse), "inconclusive",
                   "not finite"));
  EXPECT_TRUE(says(check([](Span x) { return Values(x[0] == 0.01 ? 1 : 2); }, inverse), "inconclusive",
                   "2 outputs in place of 1"));
  EXPECT_TRUE(says(check([calls = 0.0](Span x) mutable { return Values{x[0] + ++calls}; }, inverse), "fail",
                   "nondeterministic"));
  EXPECT_TRUE(says(check(log, inverse, {.timeout = 1e-9}), "inconclusive", "Options::timeout"));
  const Function guarded = [&](Span x) {
    EXPECT_GT(x[0], 0.009);
    return log(x);
  };
  EXPECT_TRUE(says(check(guarded, log, {.range = {{0, 0.0091, 1}}}), "fail", "wrong Jacobian"));
}

TEST(Calls, FuzzFindsTheBranchThatIsWrong) {
  const auto draw = [](std::mt19937& random) {
    std::uniform_real_distribution<double> uniform(-2, 2);
    return Values(1 + random() % 4, uniform(random));
  };
  const auto wrong_far_out = [](Span dy, Span x) {
    return x[0] < -1.5 ? Values(x.size()) : cubes_vjp(dy, x);
  };
  EXPECT_TRUE(
      says(gradcheck::fuzz(draw, [](const Values& x) { return gradcheck::check(cubes, cubes_vjp, x); },
                           {.runs = 20}),
           "pass", "20 of 20 points pass"));
  const gradcheck::Result found =
      gradcheck::fuzz(draw, [&](const Values& x) { return gradcheck::check(cubes, wrong_far_out, x); });
  EXPECT_TRUE(says(found, "fail", "of 100 points fail"));
  ASSERT_EQ(found.point().at(0).size(), 1U);
  EXPECT_LT(found.point()[0][0], -1.5);
}

TEST(Calls, TheMacroShowsTheReport) {
  EXPECT_NONFATAL_FAILURE(EXPECT_GRADS(gradcheck::check_gradient(product, cubes, {2, 3})) << "and more",
                          "wrong gradient");
}

TEST(Calls, ThreadsGetTheReportsOfOne) {
  const auto reports = [] {
    return gradcheck::check(cubes, cubes_vjp, three()).report() +
           gradcheck::check_gradient(product, cubes, {2, 3}).report();
  };
  std::vector<std::string> seen(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(seen.size());
    for (std::string& text : seen) threads.emplace_back([&] { text = reports(); });
  }
  EXPECT_EQ(seen, std::vector(4, reports()));
}

TEST(Calls, TheProcessStaysAsItWas) {
  const auto state = [] {
    std::vector<std::intptr_t> facts;
    for (const char* folder : {"/proc/self/task", "/proc/self/fd"})
      facts.push_back(std::distance(std::filesystem::directory_iterator(folder), {}));
    for (int number = 1; number < SIGRTMIN; ++number) {
      struct sigaction action {};
      sigaction(number, nullptr, &action);
      facts.push_back(reinterpret_cast<std::intptr_t>(action.sa_handler));
    }
    facts.insert(facts.end(), {std::fetestexcept(FE_INVALID), fegetexcept()});
    return facts;
  };
  std::feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(FE_INVALID);
  const auto before = state();
  const gradcheck::Result result =
      gradcheck::check_gradient([](double x) { return std::log(x); }, [](double x) { return x; }, 1e-3);
  EXPECT_EQ(state(), before);
  fedisableexcept(FE_INVALID);
  EXPECT_EQ(result.verdict(), "fail");
}

}  // namespace
