// Every number that decides the verdict on a training step.
#pragma once

#include <array>

namespace gradcheck::step::model {

/// One value of the loss is off by at most this many roundings of its size.
constexpr double loss_roundings = 4;
/// Two runs of one step may differ by so many roundings, as atomic sums make them.
constexpr double repeat_roundings = 64;

/// How a line is probed. A move is a share of a typical entry of its parameter.
struct Gait {
  double signal;  ///< What each parameter is to add to the loss, in units of the loss's noise.
  double longest_move;
  double nearby;  ///< The move to a point that lies on no kink.
  std::array<double, 6> rungs;
};
/// In float64 all through. Moves are so short that they cross few of a million kinks.
constexpr Gait fine_gait{0x1p16, 0x1p-18, 0x1p-11, {1, 0x1p-3, 0x1p-6, 0x1p3, 0x1p6, 0x1p9}};
/// Where values pass through a narrow dtype on their way to the loss.
constexpr Gait coarse_gait{0x1p9, 0x1p-7, 0x1p-7, {1, 0x1p-1, 0x1p1, 0x1p2, 0x1p-2, 0x1p3}};
/// There a move must be this many roundings long, or it may be rounded away.
constexpr double least_move_roundings = 8;
/// The parameters that a line leaves coarser than this get one of their own, with moves that much longer.
constexpr double fine_enough = 1e-2;
constexpr double longer_moves = 16;
/// A pass is no coarser than this along the gradient, and than the second across it.
constexpr double coarsest_along = 0.1;
constexpr double coarsest_across = 1;

/// Times the disagreement of two rungs, for the bound of a slope.
constexpr double rung_margin = 4;
/// A gap of so many bounds is a finding.
constexpr double conviction_margin = 2;
/// The share of a gradient that constants with few digits explain: in float64, and in any other dtype.
constexpr double wide_slack = 1e-6;
constexpr double narrow_slack = 1e-4;
/// The slack of a whole line hides at most this share of one parameter's gradient.
constexpr double most_hidden = 5e-3;
/// A sum of random terms stays within so many times their root sum of squares.
constexpr double random_margin = 5;
/// Times `tolerance`: above what is admitted, and clear of the three times that must fail.
constexpr double tolerance_margin = 1.5;

/// A gradient that matters less than this share of the largest, or is within so many times its own noise, is
/// zero as far as can be told.
constexpr double faint_share = 0x1p-28;
constexpr double faint_blurs = 4;

/// The share by which the gradient in the step's own dtype may differ from that in float64 with no more ado:
/// in float32, and in a half type. Beyond it, what rounding does not explain is a finding.
constexpr std::array<double, 2> gross_rounding{1e-2, 0.15};
/// Rounding explains so many times the largest change in that many runs with disturbed parameters.
constexpr double rounding_margin = 6;
constexpr int rounding_runs = 3;
/// An error within so many roundings of the largest gradient is lost in an update anyway.
constexpr double negligible_roundings = 4;
/// Beyond this share of the whole gradient, rounding leaves nothing to verify.
constexpr double swamped_share = 0.5;

/// The probes that may go into finding which parameters are wrong, and into naming their factors.
constexpr int search_probes = 16;
constexpr int factor_probes = 4;
/// A part of a line is wrong if it holds this share of the gap, so that a crossed kink names no parameter.
constexpr double culprit_share = 0.02;
/// Two ratios, or two slopes, are the same if they differ by this share of what is to be explained.
constexpr double same_share = 2e-3;
/// An experiment has mended a line if this share of its gap is left, beside the bound.
constexpr double mended_share = 5e-3;

}  // namespace gradcheck::step::model
