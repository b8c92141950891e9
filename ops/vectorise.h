#pragma once

// Compiles a hot loop once for each vector width and picks at load time, so one binary runs on any
// x86-64. Contraction is off in the build, so every version gives the same bits.
#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)
#define GRADCHECK_VECTORISED __attribute__((target_clones(GRADCHECK_WIDTHS, "default"), flatten))
#if __GNUC__ >= 12
#define GRADCHECK_WIDTHS "arch=x86-64-v4", "arch=x86-64-v3"
#else
#define GRADCHECK_WIDTHS "avx512f", "avx2"  // GCC 11 cannot choose by level.
#endif
#else
#define GRADCHECK_VECTORISED
#endif

#include <array>

#include "ops/shape.h"

namespace gradcheck {

/// Folds `term(i)` over [0, count) in eight lanes: a fixed order that the compiler can vectorise.
template <class Term, class Combine>
double fold(Index count, double start, const Term& term, const Combine& combine) {
  constexpr Index width = 8;
  std::array<double, width> lanes{};
  lanes.fill(start);
  Index i = 0;
  for (; i + width <= count; i += width) {
#pragma GCC unroll 1
    for (Index lane = 0; lane < width; ++lane) lanes[lane] = combine(lanes[lane], term(i + lane));
  }
  double result = start;
  for (; i < count; ++i) result = combine(result, term(i));
  for (const double lane : lanes) result = combine(result, lane);
  return result;
}

template <class Term>
double sum_of(Index count, const Term& term) {
  return fold(count, 0, term, [](double a, double b) { return a + b; });
}

/// NaN terms are passed over.
template <class Term>
double max_of(Index count, double start, const Term& term) {
  return fold(count, start, term, [](double a, double b) { return b > a ? b : a; });
}

}  // namespace gradcheck
