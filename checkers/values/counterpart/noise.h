#pragma once

#include <functional>

#include "checkers/function/subject.h"

// What rounding can do to a computation at given inputs, measured by running it on disturbed values.
namespace gradcheck {

/// The share of a value by which one rounding in the op may change it.
struct Steps {
  /// For a result of `size` elements, since a smaller one may be a longer sum.
  Steps(const Subject& tested, Index size);

  double terms;    ///< Of the longest sum that the shapes suggest.
  double scatter;  ///< For errors that differ from entry to entry.
  double shared;   ///< For one that many entries have in common.
  double tiny;     ///< The absolute error of a result near zero.
};

/// How one result moved in the disturbed runs. Each tensor is flat, and has 0 where a run gave no number.
struct Noise {
  /// Every input and dy off by up to one step, at random. For a reference, to first order.
  Tensors of_inputs;
  /// The reference's own rounding, enlarged to one step for each operation.
  Tensors inner;
  /// One whole input scaled, for each unit of the share that it was scaled by.
  Tensors of_constants;
  std::vector<bool> is_on_kink;
  /// Only from a full sampling: the largest move within a few steps, which may cross kinks,
  Tensor farthest;
  /// and `inner` for other signs of dy, since terms that cancel may be small by chance.
  Tensors inner_for_any_dy;
};

/// The float outputs, or the gradients for some weights, at a point. Empty if the op fails there.
using Evaluate = std::function<Tensors(const Point&, const Tensor& weights)>;

Evaluate outputs_at(const Subject& subject);
Evaluate gradients_at(const Subject& subject);
Tensors float_outputs_of(const Subject& subject, const Tensor& flat);
Tensors dense(const Claims& claims);

/// Of the entries that are finite and not zero.
double root_mean_square(std::span<const double> values);

/// Each value off by a random share of up to `size`. A zero stays as it is, unless `moves_zeros`: then it
/// moves just enough to cross a kink.
Tensor shaken(const Tensor& values, double size, std::uint64_t seed, bool moves_zeros = false);
/// Every float input off by a random share of up to `size`. A negative size gives the opposite point.
Point disturbed_point(const Subject& subject, double size, std::uint64_t seed);

/// float32 for a float64 function that computes in float32 inside.
DType inner_precision(const Subject& exact, std::uint64_t seed);

/// The results of a function at its inputs, which are sampled around.
struct Centre {
  const Subject& subject;
  Evaluate evaluate;
  Tensor weights;  ///< Absent for outputs.
  Tensors values;
  /// For each result, the size that its terms have even if they cancel.
  std::vector<double> natural_sizes;
};

/// Samples the reference, whose arithmetic is that of `inner`, for the rounding of `tested`.
std::vector<Noise> sample_reference(const Centre& centre, const Subject& tested, DType inner, bool is_full,
                                    std::uint64_t seed);
/// Samples the op's own gradient, where the reference has none.
std::vector<Noise> sample_claims(const Centre& centre, std::uint64_t seed);

std::vector<double> natural_output_sizes(const Subject& exact);
std::vector<double> natural_gradient_sizes(const Subject& exact, const Tensor& weights);

}  // namespace gradcheck
