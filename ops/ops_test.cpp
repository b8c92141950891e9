#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "ops/catalogue.h"
#include "ops/kernels/arithmetic.h"
#include "ops/kernels/linalg.h"
#include "ops/kernels/softmax.h"
#include "ops/tape.h"

namespace gradcheck {
namespace {

using Values = std::vector<double>;

Tensor run_op(std::string_view name, const Tensors& inputs, Attributes attributes = {}) {
  const Op& op = *find_op(name);
  return op.run(Call(op.signature, inputs, op.signature.complete(std::move(attributes)))).back();
}

Values values_of(const Tensor& tensor) { return {tensor.floats().begin(), tensor.floats().end()}; }

/// The gradient of the sum of the output, for one input.
Values gradient_of(std::string_view name, Tensors inputs, std::size_t input, Attributes attributes = {}) {
  inputs[input] = track(inputs[input]);
  const Tensor y = run_op(name, inputs, std::move(attributes));
  return values_of(backward({y}, {Tensor::filled(y.shape(), 1)}, {inputs[input]})[0].dense());
}

std::optional<ErrorKind> error_of(std::string_view name, const Tensors& inputs, Attributes attributes = {}) {
  try {
    run_op(name, inputs, std::move(attributes));
  } catch (const OpError& error) {
    return error.kind();
  }
  return std::nullopt;
}

void expect_near(const Values& got, const Values& expected, double tolerance = 1e-12) {
  ASSERT_EQ(got.size(), expected.size());
  for (std::size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], expected[i], tolerance) << "entry " << i;
}

double dot(const Tensor& a, const Tensor& b) { return sum_to(a * b, {}).at(0); }

Tensor random_floats(const Shape& shape, Draw& draw) {
  return generate_values(Tensor::placeholder(shape, DType::float64), {}, ValueStyle::plain, draw);
}

struct Generated {
  Generated(std::string_view name, std::uint64_t seed) : op(*find_op(name)), draw(stable_hash(name, seed)) {
    Sketch sketch(draw, op.signature, true);
    op.generate(sketch);
    attributes = op.signature.complete(sketch.attributes);
    const ValueRules rules = op.value_rules(Call(op.signature, sketch.inputs, attributes));
    for (std::size_t i = 0; i < rules.size(); ++i)
      inputs.push_back(generate_values(sketch.inputs[i], rules[i], ValueStyle::plain, draw));
  }

  const Op& op;
  Draw draw;
  Attributes attributes;
  Tensors inputs;
};

TEST(Index, RepeatedIndicesAddInTheGradient) {
  EXPECT_EQ(gradient_of("gather", {Tensor::of({3}, {1, 2, 3}), Tensor::of_integers({3}, {2, 0, 2})}, 0),
            (Values{1, 0, 2}));
}

TEST(Index, EachCoordinateIsCheckedAndNotTheFlatOffset) {
  const Tensor x = Tensor::zeros({2, 3});
  for (const Index bad : {Index{3}, Index{-1}, Index{1} << 32, INT64_MIN}) {
    EXPECT_EQ(error_of("gather_nd", {x, Tensor::of_integers({1, 2}, {0, bad})}),
              ErrorKind::index_out_of_range)
        << bad;
  }
  EXPECT_EQ(error_of("gather", {Tensor::zeros({4, 0}), Tensor::of_integers({1}, {4})}),
            ErrorKind::index_out_of_range);
}

TEST(Index, TheGradientOfTwoLookupsInALargeTableIsRowSparse) {
  const Tensor table = track(Tensor::zeros({100000, 4}));
  const Tensor y = run_op("gather", {table, Tensor::of_integers({2}, {7, 9})}) +
                   run_op("embedding", {table, Tensor::of_integers({2}, {7, 1})});
  const Gradient gradient = backward({y}, {Tensor::filled(y.shape(), 1)}, {table})[0];
  ASSERT_TRUE(gradient.is_sparse());
  EXPECT_EQ(gradient.values.size(), 16);
  EXPECT_EQ(gradient.dense().at(Index{7} * 4), 2);
}

TEST(Sparse, ToDenseHasGradientsForValuesAndDefault) {
  const Tensors inputs{Tensor::of_integers({2}, {0, 3}), Tensor::of({2}, {5, 6}), Tensor::of({}, {1})};
  EXPECT_EQ(gradient_of("sparse_to_dense", inputs, 1, {{"shape", Shape{5}}}), (Values{1, 1}));
  EXPECT_EQ(gradient_of("sparse_to_dense", inputs, 2, {{"shape", Shape{5}}}), (Values{3}));
}

TEST(Tape, AGradientThatDoesNotExistIsAnError) {
  EXPECT_THROW(track(Tensor::of_integers({1}, {0})), OpError);
  const Tensor x = Tensor::of({1}, {1});
  EXPECT_THROW(backward({x * 2}, {x}, {x}), OpError);
}

TEST(Sizes, OverflowIsRefusedBeforeAllocating) {
  const Tensor x = Tensor::zeros({2});
  EXPECT_EQ(error_of("tile", {x}, {{"reps", Shape{INT64_MAX}}}), ErrorKind::limit_exceeded);
  EXPECT_EQ(error_of("broadcast_to", {x}, {{"shape", Shape{Index{1} << 40, Index{1} << 40, 2}}}),
            ErrorKind::limit_exceeded);
}

TEST(Stability, GradientsAreFiniteAtAThousand) {
  const Tensor x = Tensor::of({2}, {1000, -1000});
  expect_near(gradient_of("logsumexp", {x}, 0), {1, 0});
  expect_near(gradient_of("softplus", {x}, 0), {1, 0});
  expect_near(gradient_of("log_softmax", {x}, 0), {-1, 1});
  expect_near(values_of(run_op("softplus", {x})), {1000, 0});
}

TEST(Stability, GradientsAreExactAtZeros) {
  const Tensor x = Tensor::of({3}, {2, 0, 3});
  EXPECT_EQ(gradient_of("reduce_prod", {x}, 0), (Values{0, 6, 0}));
  EXPECT_EQ(gradient_of("cumprod", {x}, 0), (Values{1, 8, 0}));
  const Tensors powers{Tensor::zeros({3}), Tensor::of({3}, {0, 1, 2})};
  EXPECT_EQ(gradient_of("pow", powers, 0), (Values{0, 1, 0}));
  EXPECT_EQ(gradient_of("pow", powers, 1), (Values{0, 0, 0}));
}

TEST(Stability, ClipToOnePointIsConstant) {
  EXPECT_EQ(gradient_of("clip", {Tensor::zeros({1})}, 0, {{"min", 0}, {"max", 0}}), (Values{0}));
}

TEST(Linalg, SingularMatrices) {
  const Tensor singular = Tensor::of({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
  expect_near(gradient_of("det", {singular}, 0), {-3, 6, -3, 6, -12, 6, -3, 6, -3});
  EXPECT_EQ(error_of("inv", {singular}), ErrorKind::invalid_argument);
  EXPECT_EQ(error_of("solve", {singular, singular}), ErrorKind::invalid_argument);
  EXPECT_EQ(error_of("inv", {Tensor::of({2, 2}, {1e-30, 0, 0, 1})}), std::nullopt);
}

TEST(Linalg, AConstantFactorGivesWhatAnyOtherWould) {
  constexpr Index side = 20;
  Tensor counting = Tensor::zeros({2, side, side});
  std::iota(counting.writable_floats().begin(), counting.writable_floats().end(), 0.0);
  const Tensor threes = Tensor::filled(counting.shape(), 3);
  for (const bool first : {false, true}) {
    for (const bool second : {false, true}) {
      const auto times = [&](const Tensor& a, const Tensor& b) { return matmul(a, b, first, second); };
      const Tensor square = times(counting, counting);
      EXPECT_EQ(values_of(times(threes, counting) + square), values_of(times(threes + counting, counting)));
      EXPECT_EQ(values_of(times(counting, threes) + square), values_of(times(counting, threes + counting)));
    }
  }
  counting.writable_floats()[0] = HUGE_VAL;
  const Tensor with_zeros = matmul(Tensor::zeros(counting.shape()), counting);
  EXPECT_EQ(std::ranges::count(with_zeros.floats(), 0.0), with_zeros.size() - side);
}

TEST(Softmax, ItsOwnExponentialMatchesTheLibrarys) {
  for (int step = 0; step < 2000; ++step) {
    const double x = -0.35 * step;
    const double expected = std::exp(x) / (1 + std::exp(x));
    EXPECT_NEAR(softmax(Tensor::of({2}, {0, x}), 0).at(1), expected, 1e-15 * expected) << x;
  }
}

TEST(DType, HalfPrecisionRoundTripsEveryBitPattern) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (int bits = 0; bits < 0x10000; ++bits) {
      const double value = decode_half(static_cast<std::uint16_t>(bits), dtype);
      ASSERT_TRUE(std::isnan(value) || encode_half(value, dtype) == bits) << bits;
    }
  }
  EXPECT_EQ(decode_half(0x3c00, DType::float16), 1);
  EXPECT_EQ(round_to(2049, DType::float16), 2048);
  EXPECT_TRUE(std::isinf(round_to(65520, DType::float16)));
}

TEST(Sorting, OrdersEveryKindOfValueAndKeepsTiesInPlace) {
  const double tiny = std::numeric_limits<double>::denorm_min();
  const Tensor x = Tensor::of({10}, {0.0, -NAN, -1, INFINITY, -0.0, -tiny, NAN, -INFINITY, tiny, -1});
  const std::vector<Index> descending{1, 6, 3, 8, 0, 4, 5, 2, 9, 7};
  for (int k = 0; k <= 10; ++k) {
    const Tensor positions = run_op("top_k", {x}, {{"k", k}});
    EXPECT_TRUE(std::ranges::equal(positions.integers(), std::span(descending).first(k))) << k;
  }
  const Tensor ascending = Tensor::of({10}, {-INFINITY, -1, -1, -tiny, 0.0, -0.0, tiny, INFINITY, -NAN, NAN});
  EXPECT_TRUE(identical(run_op("sort", {x}), ascending));
}

TEST(Parallel, ResultsDoNotDependOnTheNumberOfThreads) {
  Draw draw(1);
  const Tensors inputs{random_floats({1100, 40}, draw), random_floats({40, 70}, draw)};
  const Tensor alone = run_op("softmax", {run_op("matmul", inputs)});
  set_thread_count(3);
  EXPECT_TRUE(identical(alone, run_op("softmax", {run_op("matmul", inputs)})));
  EXPECT_THROW(parallel_for(8, [](Index i) { require(i != 5, "five"); }), OpError);
  set_thread_count(1);
}

TEST(Property, GatherAndScatterAreAdjoint) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Generated scatter("scatter_nd", seed);
    const Tensor scattered = run_op("scatter_nd", scatter.inputs, scatter.attributes);
    const Tensor x = random_floats(scattered.shape(), scatter.draw);
    EXPECT_NEAR(dot(scattered, x), dot(scatter.inputs[1], run_op("gather_nd", {x, scatter.inputs[0]})),
                1e-10);

    const Generated along("scatter_add_along_axis", seed);
    const Tensors& in = along.inputs;
    const Tensor added =
        run_op("scatter_add_along_axis", {Tensor::zeros(in[0].shape()), in[1], in[2]}, along.attributes);
    EXPECT_NEAR(dot(added, in[0]), dot(in[2], run_op("take_along_axis", {in[0], in[1]}, along.attributes)),
                1e-10);
  }
}

TEST(Property, SparseOpsAgreeWithTheirDenseForms) {
  const auto dense = [](const Generated& g, const Attribute& shape) {
    return run_op("scatter_nd", {g.inputs[0], g.inputs[1]}, {{"shape", shape}});
  };
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Generated add("sparse_dense_add", seed);
    expect_near(values_of(run_op("sparse_dense_add", add.inputs)),
                values_of(dense(add, add.inputs[2].shape()) + add.inputs[2]));

    Generated product("sparse_dense_matmul", seed);
    const Attributes flags{{"transpose_a", product.attributes["adjoint_a"]},
                           {"transpose_b", product.attributes["adjoint_b"]}};
    expect_near(
        values_of(run_op("sparse_dense_matmul", product.inputs, product.attributes)),
        values_of(run_op("matmul", {dense(product, product.attributes["shape"]), product.inputs[2]}, flags)),
        1e-10);

    Generated sum("sparse_reduce_sum", seed);
    const Attributes axes{{"axes", sum.attributes["axes"]}, {"keepdims", sum.attributes["keepdims"]}};
    expect_near(values_of(run_op("sparse_reduce_sum", sum.inputs, sum.attributes)),
                values_of(run_op("reduce_sum", {dense(sum, sum.attributes["shape"])}, axes)), 1e-10);
  }
}

void expect_linear_in_dy(Generated generated) {
  Tensors tracked;
  for (Tensor& input : generated.inputs) {
    if (input.is_float()) tracked.push_back(input = track(input));
  }
  const Tensors outputs =
      generated.op.run(Call(generated.op.signature, generated.inputs, generated.attributes));
  const Tensor& y = *std::ranges::find_if(outputs, &Tensor::is_float);
  const Tensor a = random_floats(y.shape(), generated.draw);
  const Tensor b = random_floats(y.shape(), generated.draw);
  for (const Tensor& input : tracked) {
    const auto gradient = [&](const Tensor& dy) { return backward({y}, {dy}, {input})[0].dense(); };
    const Tensor both = gradient(a * 3 - b);
    expect_near(values_of(both), values_of(gradient(a) * 3 - gradient(b)),
                1e-9 * (1 + std::sqrt(dot(both, both))));
  }
}

TEST(Property, EveryGradientIsLinearInDy) {
  for (const Op& op : catalogue()) {
    SCOPED_TRACE(op.name());
    for (std::uint64_t seed = 0; seed < 10; ++seed) expect_linear_in_dy(Generated(op.name(), seed));
  }
}

}  // namespace
}  // namespace gradcheck
