#pragma once

#include "checkers/function/subject.h"
#include "checkers/values/compare/rows.h"

// What rounding can do to a computation at given inputs, measured by running it on disturbed values.
namespace gradcheck {

/// How an oracle is related to the op, which says how much of the op's rounding it can show.
enum class Kin {
  named,      ///< A plain version that the user holds a kernel to, in accuracy too.
  catalogue,  ///< Another implementation.
  own         ///< The same code.
};

/// What an op's results are compared with.
struct Basis {
  Kin kin;
  DType arithmetic;  ///< The oracle's.
  bool of_outputs;
  bool is_probed = false;  ///< The truth comes from differences, and the noise from the op itself.
};

/// The share of a value by which one rounding in the op may change it.
struct Steps {
  /// For a result of `size` elements, since a smaller one may be a longer sum.
  Steps(const Subject& tested, const Basis& basis, Index size);

  double terms;    ///< Of the longest sum that the shapes suggest.
  double scatter;  ///< For errors that differ from entry to entry.
  double shared;   ///< For one that many entries have in common.
  double tiny;     ///< The absolute error of a result near zero.
};

/// How one result moved in the disturbed runs. Each tensor is flat, and has 0 where a run gave no number.
struct Noise {
  /// Every input and dy off by up to one step, at random. For an oracle, to first order.
  Tensors of_inputs;
  /// The oracle's own rounding, enlarged to one step for each operation.
  Tensors inner;
  /// One whole input scaled, for each unit of the share that it was scaled by.
  Tensors of_constants;
  std::vector<bool> is_on_kink;
  /// Only from a full sampling: the largest move within a few steps, which may cross kinks,
  Tensor farthest;
  /// and `inner` for other signs of dy, since terms that cancel may be small by chance.
  Tensors inner_for_any_dy;
};

Claims float_outputs_of(const Subject& subject, const Tensor& flat);
/// The gradients for the weights, or without any the float outputs. Empty if the op fails at the point.
Claims results_at(const Subject& subject, const Point& point, const Tensor& weights);
Tensors dense(const Claims& claims);

/// For each of those results, the size that its terms have even if they cancel.
std::vector<double> natural_sizes(const Subject& exact, const Tensor& weights, Kin kin);

/// Of the entries that are finite and not zero.
double root_mean_square(std::span<const double> values);

/// Each value off by a random share of up to `size`. A zero stays as it is, unless `moves_zeros`: then it
/// moves just enough to cross a kink.
Tensor shaken(const Tensor& values, double size, std::uint64_t seed, bool moves_zeros = false);
/// Every float input off by a random share of up to `size`. A negative size gives the opposite point.
Point disturbed_point(const Subject& subject, double size, std::uint64_t seed);
/// How far each entry of each result moves when inputs and dy are rounded anew in `precision`.
Tensors rounding_spread(const Subject& exact, const Tensor& weights, DType precision);

/// float32 for a float64 function that computes in float32 inside.
DType inner_precision(const Subject& exact, std::uint64_t seed);

/// Some rows of a function's results at its inputs, which are sampled around.
struct Centre {
  Centre(const Subject& sampled, const Basis& its_basis, const Tensor& dy, std::vector<Rows> kept,
         const Claims& results);

  /// The same rows of this or another function. Empty if it fails at the point.
  [[nodiscard]] Tensors at(const Subject& function, const Point& point, const Tensor& dy) const {
    return rows_of(results_at(function, point, dy));
  }
  [[nodiscard]] Tensors rows_of(const Claims& results) const;

  const Subject& subject;
  Basis basis;
  Tensor weights;  ///< Absent for outputs.
  std::vector<Rows> rows;
  Tensors values;
  std::vector<double> natural_sizes;
  /// The op's own results, if known. They show what is left of terms that cancel to nothing in the oracle.
  Tensors claimed;
};

/// Samples an oracle for the rounding of `tested`.
std::vector<Noise> sample_oracle(const Centre& centre, const Subject& tested, bool is_full,
                                 std::uint64_t seed);
/// Samples the op's own gradient, where the oracle has none.
std::vector<Noise> sample_claims(const Centre& centre, std::uint64_t seed);

}  // namespace gradcheck
