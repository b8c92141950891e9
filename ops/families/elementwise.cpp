#include <cmath>
#include <numbers>

#include "ops/families/families.h"

namespace gradcheck {
namespace {

constexpr Domain anywhere{};
constexpr Domain stable{.extremes = true};
constexpr Domain positive{.low = 0.1, .high = 3};
constexpr Domain not_zero{.gap = 0.25};
constexpr Domain inside_unit{.low = -0.95, .high = 0.95};

using X = const Tensor&;

void sketch_unary(Sketch& s) { s.input("x", s.shape(0, 3)); }

OpDeclaration unary_op(std::string_view declaration, std::string_view meaning, Domain domain,
                       std::function<Tensor(X)> f) {
  return {declaration, meaning, [f = std::move(f)](const Call& c) -> Tensors { return {f(c.input("x"))}; },
          sketch_unary, [domain](const Call&) -> ValueRules { return {floats_in("x", domain)}; }};
}

OpDeclaration unary_op(std::string_view declaration, std::string_view meaning, Domain domain,
                       double (*f)(double), Tensor (*slope)(X x, X y)) {
  return unary_op(declaration, meaning, domain, [f, slope](X x) { return unary(x, f, slope); });
}

OpDeclaration binary_op(std::string_view declaration, std::string_view meaning, Tensor (*f)(X, X),
                        Domain of_b = {}) {
  return {declaration, meaning, [f](const Call& c) -> Tensors { return {f(c.input("a"), c.input("b"))}; },
          [](Sketch& s) {
            const Shape shape = s.shape(0, 4);
            s.input("a", s.broadcastable(shape));
            s.input("b", s.broadcastable(shape));
          },
          [of_b](const Call&) -> ValueRules { return {floats_in("b", of_b)}; }};
}

Tensor cos(X x);
Tensor cosh(X x);

Tensor sin(X x) {
  return unary(
      x, [](double v) { return std::sin(v); }, [](X in, X) { return cos(in); });
}
Tensor cos(X x) {
  return unary(
      x, [](double v) { return std::cos(v); }, [](X in, X) { return -sin(in); });
}
Tensor sinh(X x) {
  return unary(
      x, [](double v) { return std::sinh(v); }, [](X in, X) { return cosh(in); });
}
Tensor cosh(X x) {
  return unary(
      x, [](double v) { return std::cosh(v); }, [](X in, X) { return sinh(in); });
}

Tensor sigmoid(X x) {
  return unary(
      x, [](double v) { return v >= 0 ? 1 / (1 + std::exp(-v)) : std::exp(v) / (1 + std::exp(v)); },
      [](X in, X y) { return y * sigmoid(-in); });
}

Tensor normal_cdf(X x) {
  return unary(
      x, [](double v) { return std::erfc(-v / std::numbers::sqrt2) / 2; },
      [](X in, X) { return exp(in * in * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2); });
}

/// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits where tanh is near -1.
Tensor gelu_tanh(X x) {
  constexpr double cubic = 0.044715;
  constexpr double twice_root_of_two_over_pi = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid((x + x * x * x * cubic) * twice_root_of_two_over_pi);
}

Tensor arcsine_slope(X x, X /*y*/) { return rsqrt((x + 1) * (-x + 1)); }
Tensor is_positive(X x) {
  return mask_of(x, [](double v) { return v > 0; });
}

Tensor pow(X a, X b) {
  return binary(
      a, b, [](double base, double power) { return std::pow(base, power); },
      [](const Backward& p) {
        // At a zero base, 0 * inf must not spoil a derivative that is 0.
        const auto is_zero = [](double v) { return v == 0; };
        // Nor must it where an infinite operand has taken the result to 0.
        const Tensor is_far =
            mask_of(zip(zip(p.x[0], p.x[1], std::plus()), p.y,
                        [](double sum, double y) { return !std::isfinite(sum) && y == 0 ? 0 : 1; }),
                    is_zero);
        const Tensor base = select(is_far, 1, p.x[0]);
        if (p.input == 1) return p.dy * p.y * log(select(mask_of(base, is_zero), 1, base));
        const Tensor power = select(is_far, 0, p.x[1]);
        const Tensor both = zip(base, power, [](double u, double v) { return std::abs(u) + std::abs(v); });
        return p.dy * power * pow(select(mask_of(both, is_zero), 1, base), power + -1);
      });
}

OpDeclaration pow_op() {
  OpDeclaration op =
      binary_op("pow(a, b)", "`a` to the power `b`. Its gradient is exact at a zero base.", pow);
  op.generate = [shapes = op.generate](Sketch& s) {
    shapes(s);
    // Bases of 0 come with whole exponents, near which only `a` can move.
    if (s.style == ValueStyle::zeros) s.wrt = {0};
  };
  op.values = [](const Call&) -> ValueRules {
    return {floats_in("a", {.low = 0, .high = 3}), floats_in("b", {.exponents = true})};
  };
  return op;
}

template <Extreme Which>
Tensor extreme(X a, X b) {
  const auto beats = [](double u, double v) { return Which == Extreme::max ? u > v : u < v; };
  return binary(
      a, b, [beats](double u, double v) { return beats(u, v) || std::isnan(u) ? u : v; },
      [beats](const Backward& p) {
        return p.dy * zip(p.x[p.input], p.x[1 - p.input], [beats](double own, double other) {
                 return own == other ? 0.5 : static_cast<double>(beats(own, other));
               });
      });
}

Tensor atan2(X a, X b) {
  return binary(
      a, b, [](double u, double v) { return std::atan2(u, v); },
      [](const Backward& p) {
        // In units of the larger operand, whose square may leave the dtype's range. At infinity, both slopes
        // are 0.
        const Tensor larger =
            zip(p.x[0], p.x[1], [](double u, double v) { return std::max(std::abs(u), std::abs(v)); });
        const Tensor is_far = mask_of(larger, [](double size) { return std::isinf(size); });
        const Tensor per_unit = map(larger, [](double size) {
          return std::isnormal(size) ? std::ldexp(1, -std::ilogb(size))
                                     : 1 / std::numeric_limits<double>::min();
        });
        const Tensor u = select(is_far, 1, p.x[0] * per_unit);
        const Tensor v = select(is_far, 1, p.x[1] * per_unit);
        return p.dy * select(is_far, 0, (p.input == 0 ? v : -u) / (u * u + v * v) * per_unit);
      });
}

Family with_attributes() {
  return {
      {"leaky_relu(x; alpha=0.2)", "`x` where it is positive, else `alpha * x`.",
       [](const Call& c) -> Tensors {
         const Tensor& x = c.input("x");
         return {select(is_positive(x), x, x * c.number("alpha"))};
       },
       [](Sketch& s) {
         sketch_unary(s);
         s.set("alpha", s.draw.pick({0.2, 0.5, 0.0, 0.01, 1.5, -0.5}));
       }},
      {"clip(x; min, max)", "`x`, held within the two limits.",
       [](const Call& c) -> Tensors {
         const double low = c.number("min");
         const double high = c.number("max");
         require(low <= high, "min {} is above max {}", low, high);
         return {unary(
             c.input("x"), [=](double v) { return std::clamp(v, low, high); },
             [=](X x, X) {
               return map(x,
                          [=](double v) { return static_cast<double>(v >= low && v <= high && low < high); });
             })};
       },
       [](Sketch& s) {
         sketch_unary(s);
         const double low = s.draw.pick({-1.0, 0.0, -0.5, 0.5});
         s.set("min", low);
         s.set("max", low + s.draw.pick({2.0, 1.0, 0.5}));
       }},
      {"where(condition:b, a, b)", "`a` where `condition` holds, else `b`. All three broadcast.",
       [](const Call& c) -> Tensors {
         const Tensors& in = c.inputs();
         const Shape shape = broadcast_shapes(in[0].shape(), broadcast_shapes(in[1].shape(), in[2].shape()));
         return {select(broadcast_to(in[0], shape), broadcast_to(in[1], shape), broadcast_to(in[2], shape))};
       },
       [](Sketch& s) {
         const Shape shape = s.shape(0, 3);
         for (const char* name : {"condition", "a", "b"}) s.input(name, s.broadcastable(shape));
       }},
  };
}

}  // namespace

Family elementwise_ops() {
  Family ops{
      binary_op("add(a, b)", "`a + b`. All binary ops broadcast.", [](X a, X b) { return a + b; }),
      binary_op("sub(a, b)", "`a - b`.", [](X a, X b) { return a - b; }),
      binary_op("mul(a, b)", "`a * b`.", [](X a, X b) { return a * b; }),
      binary_op(
          "div(a, b)", "`a / b`.", [](X a, X b) { return a / b; }, not_zero),
      pow_op(),
      binary_op("maximum(a, b)", "The larger; a tie shares the gradient.", extreme<Extreme::max>),
      binary_op("minimum(a, b)", "The smaller; a tie shares the gradient.", extreme<Extreme::min>),
      binary_op("squared_difference(a, b)", "`(a - b)^2`.",
                [](X a, X b) {
                  const Tensor difference = a - b;
                  return difference * difference;
                }),
      binary_op("atan2(a, b)", "The angle of the point (`b`, `a`).", atan2, not_zero),
      unary_op("neg(x)", "`-x`.", anywhere, [](X x) { return -x; }),
      unary_op(
          "abs(x)", "The size of `x`; its gradient at 0 is 0.", anywhere,
          [](double v) { return std::abs(v); },
          [](X x, X) { return map(x, [](double v) { return v == 0 ? 0 : std::copysign(1, v); }); }),
      unary_op("square(x)", "`x^2`.", anywhere, [](X x) { return x * x; }),
      unary_op(
          "sqrt(x)", "The square root.", positive, [](double v) { return std::sqrt(v); },
          [](X x, X) { return rsqrt(x) * 0.5; }),
      unary_op("rsqrt(x)", "`1 / sqrt(x)`.", positive, rsqrt),
      unary_op("reciprocal(x)", "`1 / x`.", not_zero, reciprocal),
      unary_op("exp(x)", "`e^x`.", anywhere, [](X x) { return exp(x); }),
      unary_op(
          "expm1(x)", "`e^x - 1`.", anywhere, [](double v) { return std::expm1(v); },
          [](X x, X) { return exp(x); }),
      unary_op("log(x)", "The natural logarithm.", positive, [](X x) { return log(x); }),
      unary_op(
          "log1p(x)", "`log(1 + x)`.", {.low = -0.9}, [](double v) { return std::log1p(v); },
          [](X x, X) { return reciprocal(x + 1); }),
      unary_op("sin(x)", "The sine.", stable, sin),
      unary_op("cos(x)", "The cosine.", stable, cos),
      unary_op(
          "tan(x)", "The tangent.", {.low = -1.3, .high = 1.3}, [](double v) { return std::tan(v); },
          [](X, X y) { return y * y + 1; }),
      unary_op(
          "asin(x)", "The inverse sine.", inside_unit, [](double v) { return std::asin(v); }, arcsine_slope),
      unary_op(
          "acos(x)", "The inverse cosine.", inside_unit, [](double v) { return std::acos(v); },
          [](X x, X y) { return -arcsine_slope(x, y); }),
      unary_op(
          "atan(x)", "The inverse tangent.", stable, [](double v) { return std::atan(v); },
          [](X x, X) { return reciprocal(x * x + 1); }),
      unary_op("sinh(x)", "The hyperbolic sine.", anywhere, sinh),
      unary_op("cosh(x)", "The hyperbolic cosine.", anywhere, cosh),
      unary_op(
          "tanh(x)", "The hyperbolic tangent.", stable, [](double v) { return std::tanh(v); },
          [](X x, X) { return sigmoid(x * 2) * sigmoid(x * -2) * 4; }),
      unary_op(
          "erf(x)", "The error function.", stable, [](double v) { return std::erf(v); },
          [](X x, X) { return exp(-x * x) * (2 * std::numbers::inv_sqrtpi); }),
      unary_op("sigmoid(x)", "`1 / (1 + e^-x)`.", stable, sigmoid),
      unary_op(
          "softplus(x)", "`log(1 + e^x)`, without overflow.", stable,
          [](double v) { return std::max(v, 0.0) + std::log1p(std::exp(-std::abs(v))); },
          [](X x, X) { return sigmoid(x); }),
      unary_op(
          "relu(x)", "`max(x, 0)`; its gradient at 0 is 0.", anywhere,
          [](double v) { return std::max(v, 0.0); },
          [](X x, X) { return map(x, [](double v) { return static_cast<double>(v > 0); }); }),
      unary_op(
          "elu(x)", "`x` where it is positive, else `e^x - 1`.", stable,
          [](double v) { return v > 0 ? v : std::expm1(v); },
          [](X x, X) { return exp(select(is_positive(x), 0, x)); }),
      unary_op("gelu(x)", "`x` times the normal distribution function: the exact form.", stable,
               [](X x) { return x * normal_cdf(x); }),
      unary_op("gelu_tanh(x)",
               "`x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`: the approximate form.", stable,
               gelu_tanh),
  };
  for (OpDeclaration& op : with_attributes()) ops.push_back(std::move(op));
  return ops;
}

}  // namespace gradcheck
