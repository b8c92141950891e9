#pragma once

#include <random>

#include "gradcheck/detail/calls.hpp"

// check(function, vjp, inputs..., options)                vjp(dy, inputs...): a gradient for each input
// check_gradient(function, gradient, inputs..., options)  for a function that gives one number
// check_jacobian(function, jacobian, inputs..., options)  row-major, outputs by inputs, or a block for each
// check_hessian(gradient, hessian, inputs..., options)
//
// The options may be left out. Any thread may call these, and the functions run on that thread alone.
namespace gradcheck::inline cpp {

// Braces cannot be deduced in a parameter pack, so up to four inputs have overloads of their own.
#define GRADCHECK_DEFINE(name, kind)                                                                   \
  template <detail::PlainFunction F, class D, class X = std::vector<double>>                           \
  Result name(F&& function, D&& derivative, const X& x, const Options& options = {}) {                 \
    return detail::check_all<kind>(function, derivative, options, x);                                  \
  }                                                                                                    \
  template <detail::PlainFunction F, class D, class X0, detail::NotOptions X1>                         \
  Result name(F&& function, D&& derivative, const X0& x0, const X1& x1, const Options& options = {}) { \
    return detail::check_all<kind>(function, derivative, options, x0, x1);                             \
  }                                                                                                    \
  template <class F, class D, class X0, class X1, detail::NotOptions X2>                               \
  Result name(F&& function, D&& derivative, const X0& x0, const X1& x1, const X2& x2,                  \
              const Options& options = {}) {                                                           \
    return detail::check_all<kind>(function, derivative, options, x0, x1, x2);                         \
  }                                                                                                    \
  template <class F, class D, class X0, class X1, class X2, detail::NotOptions X3>                     \
  Result name(F&& function, D&& derivative, const X0& x0, const X1& x1, const X2& x2, const X3& x3,    \
              const Options& options = {}) {                                                           \
    return detail::check_all<kind>(function, derivative, options, x0, x1, x2, x3);                     \
  }                                                                                                    \
  template <class F, class D, class... Rest>                                                           \
  requires((0 + ... + detail::NotOptions<Rest>) > 4) Result name(F&& function, D&& derivative,         \
                                                                 const Rest&... rest) {                \
    return detail::check_many<kind>(function, derivative, rest...);                                    \
  }

GRADCHECK_DEFINE(check, detail::Derivative::vjp)
GRADCHECK_DEFINE(check_gradient, detail::Derivative::gradient)
GRADCHECK_DEFINE(check_jacobian, detail::Derivative::jacobian)
GRADCHECK_DEFINE(check_hessian, detail::Derivative::hessian)

#undef GRADCHECK_DEFINE

/// Runs `check_at(draw(random))` for many points. `random` is a seeded std::mt19937_64 or std::mt19937, and
/// a drawn tuple is spread over the parameters of `check_at`. Of failures, the result is the smallest.
template <class Draw, class CheckAt>
Result fuzz(Draw&& draw, CheckAt&& check_at, const FuzzOptions& options = {}) {
  using Random =
      std::conditional_t<std::is_invocable_v<Draw&, std::mt19937_64&>, std::mt19937_64, std::mt19937>;
  return detail::search(
      [&](std::uint64_t seed) -> Result {
        Random random(static_cast<typename Random::result_type>(seed));
        auto point = [&] {
          if constexpr (std::is_invocable_v<Draw&, Random&>) {
            return draw(random);
          } else {
            return draw();
          }
        }();
        if constexpr (std::is_invocable_v<CheckAt&, decltype(point)&>) {
          return check_at(point);
        } else {
          return std::apply(check_at, point);
        }
      },
      options);
}

}  // namespace gradcheck::inline cpp
