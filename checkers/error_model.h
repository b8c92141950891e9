#pragma once

#include <array>

#include "ops/dtype.h"
#include "ops/parallel.h"

// Every number that decides a verdict, with its reason. A "rounding" is the dtype's epsilon times the
// size of the value in question, and a "unit" is max(|x|, 1) rounded down to a power of two.
namespace gradcheck::model {

template <class Number>
struct ByDtype {
  Number float64;
  Number float32;
  Number half = float32;

  constexpr Number operator()(DType dtype) const {
    if (dtype == DType::float64) return float64;
    return dtype == DType::float32 ? float32 : half;
  }
};

// ---- Weights and steps

/// Random bits in an entry of dy: few enough to be exact in the dtype.
constexpr ByDtype<int> weight_bits{12, 12, 7};
/// Random bits in a step that the finest rung keeps, so that x + h * v is exact on the whole ladder.
constexpr ByDtype<int> ladder_bits{10, 5};
/// The same for a glance, which has one step and so more room.
constexpr ByDtype<int> glance_bits{24, 12};
/// In units. Near the cube root of epsilon, where truncation and rounding balance.
constexpr ByDtype<double> glance_step{0x1p-17, 0x1p-8};
/// A second look extrapolates from two steps. It follows a glance that missed by up to this many bounds,
/// as curvature can make it; and, with this longer step, one whose rounding was too coarse.
constexpr double curved_glance = 1024;
constexpr double long_look_step = 0x1p-11;
/// Where a glance may have crossed a kink, up to this many follow, each with a step that is so much shorter.
/// A mismatch lasts if it changes by less than the third share from one to the next.
constexpr int closer_looks = 3;
constexpr double closer_look_ratio = 8;
constexpr double lasting_change = 0.25;
/// In units. The first is so short that few elements cross a kink, and each of the others is for those that
/// did.
constexpr std::array<double, 3> steps_between_kinks{0x1p-23, 0x1p-28, 0x1p-33};
/// In units: the steps for many inputs of a model at once, and the random bits that the shortest keeps exact.
/// Whole inputs start at the first of the places below, and their small entries at the second.
constexpr std::array<double, 6> group_steps{0x1p-13, 0x1p-17, 0x1p-21, 0x1p-25, 0x1p-29, 0x1p-33};
constexpr int group_bits = 18;
constexpr std::size_t first_group_step = 2;
constexpr std::size_t first_band_step = 1;
/// Further glances after one that passes only because its gap is too small to matter.
constexpr int lenient_repeats = 3;
/// In units. Beyond it, few functions resemble their tangent.
constexpr double coarsest_step = 0x1p-3;
/// Between neighbouring steps. The extrapolation's coefficients follow from it.
constexpr double rung_ratio = 4;
/// The finest step is at least this far below the coarsest, which gives two windows of three rungs.
constexpr double shortest_ladder = 64;
/// Inputs smaller than this do not lengthen the ladder further; zeros would make it endless.
constexpr double smallest_input_scale = 1e-12;

// ---- The error of a slope

/// Times the rounding and the measured noise: each is one sample, and a difference has several.
constexpr double noise_margin = 4;
/// The truncation that one central difference is allowed, as a share of the slope.
constexpr ByDtype<double> glance_bias{0x1p-31, 1e-5};
/// Times the 2-norm of many independent bounds: their sum under random signs stays inside it.
constexpr double random_sum_margin = 6;
/// A move of this many bounds is the function's own, and not noise.
constexpr double clear_move = 1024;
/// A first move within this many roundings is rounding, whichever side it is on.
constexpr double stair_roundings = 64;
/// An output that climbs this many stairs within the ladder has a slope, as a narrower dtype inside has.
constexpr double stairs_of_a_slope = 64;
/// With this many, the stair also says what outputs that stay flat may hide.
constexpr double stairs_of_a_quantum = 1024;
/// A move that is still this share of the next rung's does not shrink with the step: it is a jump.
constexpr double jump_share = 0.9;

/// Stairs within this many roundings of a narrower dtype are that dtype inside the op. Taller ones may be
/// meant, as a quantiser's are, and then the slope on a stair is 0.
constexpr double inner_stair_roundings = 8;
/// The least size of input that this is reckoned for: below it, such stairs are those of float64.
constexpr double least_stair_scale = 0x1p-10;
/// Outputs were rounded to a half type if this many bits, which a fixed grid would use, are all zero in a
/// sample of their values.
constexpr int telling_bits = 12;
constexpr Index outputs_for_a_dtype = 64;
/// The finest step is too coarse for a function above this length, or this share of the element; and for
/// one that strays from a smooth curve by the third share of its move. A close-up then starts at one ulp.
constexpr double long_step = 0x1p-12;
constexpr double long_step_share = 0x1p-10;
constexpr double rough_share = 1e-2;
constexpr int close_up_rungs = 16;
/// A close-up replaces the ladder where it is this much sharper, or differs by this share. Less may come
/// from rounding inside the op, which steps of a few ulps can mistake for a slope.
constexpr double close_up_sharpness = 16;
constexpr double close_up_share = 0.25;

// ---- Approximate ops

/// Times a spec's `accuracy`: the derivative of an iteration lags its value by about the number of rounds.
constexpr double accuracy_margin = 16;
/// Times what `tolerance` and `accuracy` forgive: an entry is convicted from the first, since the largest
/// entry is itself approximate, and a probe is followed from the second.
constexpr double forgiven_in_an_entry = 1.25;
constexpr double forgiven_in_a_probe = 0.5;
/// A probe forgives as if no element moved more than this many times as far as another.
constexpr double forgiven_scales = 2;
/// Glances, and entries that are cleared one by one, before many small errors count as a probe's resolution.
constexpr Index forgiving_glances = 256;
constexpr int forgiving_hearings = 4;
/// Up to this share of the largest entry, a mismatch may come from a solver, and the finding says so.
constexpr double solver_share = 0.05;
/// In units. A solver's jump is sought within these distances, at so many points and magnifications.
constexpr std::array<double, 6> scan_reaches{0x1p-3, 0x1p-6, 0x1p-3, 0x1p-1, 0x1p-4, 0x1p-1};
constexpr int scan_points = 64;
constexpr int scan_zooms = 5;
/// At such a jump, the mismatch changes by one part in this many at least. The jump is no more than the
/// second figure times the mismatch, unlike that of a router, which changes the whole slope.
constexpr double rounds_of_a_mismatch = 32;
constexpr double jump_over_mismatch = 4;
/// A usual mismatch is up to this many jumps: what the rounds left add up to, times the rounds made.
constexpr double mismatch_over_jump = 256;
/// Times the mismatch that was found, since other entries may be further off.
constexpr double measured_margin = 16;
/// An error that was measured, and not declared, can end in a pass up to this share.
constexpr double most_measured_tolerance = 1e-2;

// ---- Gross errors, where single entries are lost in rounding

/// In units. Steps halve from here down to this many roundings.
constexpr double longest_secant = 0x1p-2;
constexpr double shortest_secant_roundings = 4;
/// Neighbouring steps whose slopes must agree.
constexpr int secants_in_a_window = 4;
/// Times the 2-norm of their disagreement and of the outputs' rounding.
constexpr double secant_margin = 2;
/// The share by which claim and slope must differ. Many small jumps add up to something like a slope.
constexpr ByDtype<double> gross_share{0.1, 0.1, 0.2};
/// Directions of random signs, beside those that follow the claim, the input and dy.
constexpr int random_secants = 4;

// ---- Conviction

/// A mismatch, as a share of the entry, that a float32 constant or a solver's tolerance can explain.
constexpr ByDtype<double> bias{1e-7, 1e-5};
/// Roundings of large inputs and outputs that are added to it, up to the second figure: a backward pass
/// such as exp(x - y) turns their absolute error into a share.
constexpr double saved_output_roundings = 2;
constexpr double saved_output_share = 1e-2;
/// A claim must be this many bounds from the slope.
constexpr double conviction_margin = 2;
/// From this share of a bound on, a mismatch is followed to one output, where it may stand out.
constexpr double worth_narrowing = 0.05;
/// Roundings of 1 that a backward pass such as 1 - y * y loses, however small its result.
constexpr ByDtype<double> cancellation_roundings{256, 32};
/// Above inputs of this size, that loss shrinks with the input, as the gradient of a saturating op does.
constexpr double saturation_scale = 16;
/// Roundings by which the inputs are nudged to see the claim's own noise.
constexpr double claim_nudge = 8;
/// Within this many roundings of the gradient's largest entry, every change under a nudge is noise.
constexpr double cancelled_roundings = 16;
/// Nudged calls, for a small and for a large case.
constexpr int claim_samples = 9;
constexpr int claim_samples_if_large = 3;
/// Times that noise, and times the stair of a claim that has lost digits: both come from few samples.
constexpr double claim_noise_margin = 4;
constexpr double claim_stair_margin = 16;
/// A smooth claim's second differences shrink 16-fold a rung. Outside this range they show a stair.
constexpr double slowest_smooth_decay = 4;
constexpr double fastest_smooth_decay = 256;
/// Long steps confirm a claim if its integral over them misses the change of the outputs by no more than
/// this many float32 roundings of 1 or of the input, and by this much less than short steps miss it.
constexpr double hidden_roundings = 4;
constexpr double integral_sharpness = 4;
/// A claim that is this much further from the curve of its neighbours than they are is not confirmed by them.
constexpr double clear_outlier = 16;
/// The lengths that are tried, from the coarsest step down.
constexpr int integral_rungs = 4;
/// In units. Far below a stair of float32, and far above float64's rounding.
constexpr double short_piece_step = 0x1p-36;
/// Steps of another size confirm a claim if their bound is this far below the mismatch,
constexpr double other_scale_sharpness = 50;
/// and within this share of the claim.
constexpr double other_scale_share = 0.1;

// ---- Resolution

/// An error of this many bounds is reported: one bound may hide it, and conviction takes the rest.
constexpr double bounds_to_report = 4;
/// Likewise for the allowance for bias, which counts both the claim and the slope.
constexpr double biases_to_report = 6;
/// Roundings of the outputs below which no absolute resolution is claimed.
constexpr double finest_absolute_resolution = 64;
/// A gradient this far below its bound counts as zero, and gets an absolute resolution.
constexpr double zero_gradient_ratio = 100;
/// An output that is this many times its own slope, and the outputs that move, says nothing of a slope's
/// size.
constexpr double fill_ratio = 1024;
/// A smaller one may be a saturated softmax, whose rounding does reach the gradient. Nor does it hide much.
constexpr double least_fill = 0x1p24;
/// So may any, if the other outputs grow by this factor as the inputs shrink by the coarsest step.
constexpr double saturated_growth = 4;
/// Masks that add up give fills that differ by up to this factor.
constexpr double fill_spread = 16;
/// A resolution that is not worth more work.
constexpr ByDtype<double> fine_enough{1e-3, 2e-2, 0.1};
/// On a large case, a glance that shows no lasting mismatch may be this coarse.
constexpr double fine_enough_if_large = 2e-2;
/// The largest bound, as a share of the whole gradient, that still means something.
constexpr ByDtype<double> coarsest_bound{1e-2, 2e-2};
/// A glance settles an input if it resolves this much, or the second figure times the root of the size.
constexpr double glance_resolution = 2e-6;
constexpr double glance_resolution_per_root = 2e-7;
/// It settles a band of small entries if it resolves this share of their own size.
constexpr double glance_resolution_of_band = 1e-5;
/// Entries this many bits below the largest are probed on their own, in bands of that width.
constexpr int band_bits = 10;
/// Up to this many entries are resolved on their own scale, and not on the whole gradient's.
constexpr Index few_entries = 32;
/// If halving a probe leaves this share of its bound, the bound is noise, and halving stops.
constexpr double noise_floor_share = 0.85;
/// A glance resolves every output as it stands, while their errors differ by less than this over the root of
/// their number.
constexpr double spread_within_a_glance = 256;
/// On a large case, dy is rescaled only where the outputs' errors differ by this factor.
constexpr double spread_worth_whitening = 0x1p13;

// ---- Kinks and ties

/// How many times its own size a smooth gradient may change over one unit.
constexpr double smooth_drift = 64;
/// A change of this share over the finest step, beyond the drift, marks a kink.
constexpr double kink_share = 1e-3;
/// Directions that look for kinks: where elements are equal, and once some kink has been found.
constexpr int kink_rounds_with_ties = 12;
constexpr int kink_rounds = 4;
/// Nearby gradients that are sampled, for a small and for a large case.
constexpr int neighbours = 64;
constexpr int neighbours_if_large = 16;
/// An end of a range that was seen this often is unlikely to have a rarer piece beyond it.
constexpr int sightings_of_an_end = 4;
/// Without that, a claim must lie this many widths of the range outside it.
constexpr double widths_outside = 4;
/// From this many tied elements on, each takes a given rank too seldom for its own samples to be complete.
constexpr int wide_tie = 5;
/// In units. An op is singular where its move over the short step, as a share of that over the long one, is
/// more than this power of the steps' ratio: a slope has the power 1, a square root 0.5 and a jump 0.
constexpr ByDtype<double> singular_long_step{0x1p-16, 0x1p-7};
constexpr ByDtype<double> singular_short_step{0x1p-32, 0x1p-15};
constexpr double singular_power = 0.625;
constexpr int singular_directions = 2;
/// At a corner, a second difference shrinks by this ratio with the step, and by its square where there is
/// none.
constexpr double corner_step_ratio = 8;
/// An audit leaves an error below this share of its entry to the op's conditioning: in float64, and in
/// float32 where the op is right in float64.
constexpr ByDtype<double> conditioning_share{2e-6, 0.125};
/// It jumps where one ulp moves it about as far as this many do.
constexpr double jump_ulps = 16;
/// A pivot within this many roundings of the largest is zero.
constexpr double rank_roundings = 64;

// ---- Oracles. The comparison has its numbers in values/compare/numbers.h.

/// The resolution that an oracle is verified to, by the dtype that it serves,
constexpr ByDtype<double> oracle_goal{0, 1e-4, 1e-2};
/// and the bias allowed to it: it may keep the constants of that dtype.
constexpr ByDtype<double> oracle_bias{0, 4e-6, 1e-3};
/// Roundings that a value may be off by in any case: a kernel rounds several times, and in the half
/// types it computes in float32.
constexpr ByDtype<double> narrow_roundings{0, 32, 4};
/// The disturbance that stands for float64's rounding. Algorithms differ by more than one.
constexpr double float64_disturbance = 0x1p-44;
/// Roundings by which inputs and dy are disturbed to see their spread.
constexpr double input_disturbance = 2;
/// Disturbed runs, and the factor on their spread, since the extremes of so few fall short.
constexpr int spread_samples = 8;
constexpr double spread_margin = 4;
/// A range this many times dy and the gradient is that of a singularity, and says nothing.
constexpr double singular_width = 4;
/// A slope counts as smooth if differences confirm it to this share of dy.
constexpr double smooth_slope_share = 1e-6;
/// A result within this factor of the dtype's largest may rightly overflow, a gradient a little sooner.
constexpr double output_headroom = 2;
constexpr double gradient_headroom = 4;

// ---- Calls that should agree

/// What two runs of one computation may differ by, as when atomic adds change their order. In
/// float64 it is a share, which admits float32 inside.
constexpr double float64_rerun_share = 1e-6;
constexpr ByDtype<double> rerun_roundings{0, 128, 8};
/// Roundings of a gradient's terms that are added to it. The half types add in float32.
constexpr double rerun_absolute_roundings = 64;
/// Smallest normal numbers that count as zero, since processors flush below one.
constexpr double flushed_normals = 4;
/// dy is scaled up and down by this, to show clipping. float16 has room for less.
constexpr double dy_scale = 1024;
constexpr double float16_dy_scale = 8;
/// sum().backward() sends one value with stride 0. It is not 1, which a kernel might assume.
constexpr double broadcast_dy = -1.5;
/// Another layout may take another kernel, so an output must move by this many times its spread.
constexpr double layout_spread_margin = 64;
/// In a half type, this share of the largest output suffices.
constexpr double gross_output_share = 0.25;

/// The second point of `interleaved` lies this share of the way to another element's value, which keeps
/// it in the inputs' range, and is shrunk by the second share, for inputs that are all alike.
constexpr double companion_share = 0.25;
constexpr double companion_shrinkage = 0x1p-5;

// ---- Forward mode and domains

/// A gap between the two modes that is followed up, as a share of the size of their sums. It is below what
/// rounding can do, since a lead costs only calls.
constexpr ByDtype<double> duality_share{1e-9, 1e-5, 2e-2};
/// A gap between a tangent and the sum of its parts that no rounding explains.
constexpr ByDtype<double> nonlinear_share{1e-3, 5e-2, 0.5};
/// Leads that are followed, the entries that each ends in, and how many those may become through ties.
constexpr int duality_rounds = 4;
constexpr Index forward_entries = 8;
constexpr Index tied_forward_entries = 512;
/// How far from its domain given data may lie, as a share of its largest value. Typed data has few digits.
constexpr ByDtype<double> domain_share{1e-3, 1e-3, 5e-2};
/// Of the iteration onto orthogonal matrices, which squares the distance in each.
constexpr int retraction_rounds = 5;

// ---- A spec's `expect`

/// In float64, as a share of 1 + size. Other dtypes have `narrow_roundings`.
constexpr double expected_share = 1e-9;
/// Roundings of 1 that are added in those.
constexpr double expected_absolute_roundings = 4;
/// Ill-conditioning widens the bound by at most this factor.
constexpr double expected_widening = 64;
/// Under a bad index, a result of this size stands for infinity.
constexpr double saturated_result = 1e4;

// ---- Full mode

/// In units: large enough to move every output that depends on the element.
constexpr ByDtype<double> pattern_step{0x1p-12, 0x1p-6};
/// Slices that are moved on their own, to test a pattern that was inferred from groups of them.
constexpr Index pattern_samples = 4;
/// Times a glance's bound, which is made for sums, when one entry stands alone.
constexpr double lone_entry_margin = 8;
/// Roundings of a typical output that an entry gets, as far as cancellation by the second factor explains.
constexpr double lone_entry_roundings = 32;
constexpr double lone_entry_cancellation = 0x1p14;
/// Glances suffice if their bounds are this share of the largest entry.
constexpr double jacobian_glance_share = 1e-6;
/// Roundings of the largest entry that count as zero.
constexpr double jacobian_zero_roundings = 64;
/// An entry whose bound is this share of a typical one needs a hearing; a typical one is at least the
/// second share of the outputs.
constexpr double loose_entry_share = 1.0 / 8;
constexpr double least_typical_share = 1.0 / 16;

// ---- Budgets. Where one runs out, the verdict is `inconclusive` or the resolution coarser.

/// Inputs plus outputs from which a ladder costs more than it adds to a few glances,
constexpr Index dear_case = 4096;
/// and from which calls are dear.
constexpr Index large_case = 4 * chunk_elements;
/// Elements that bisection may push through the op for one input, and the limits on its splits.
constexpr Index split_elements = 4'000'000;
constexpr Index fewest_splits = 6;
constexpr Index most_splits = 96;
/// Times that a mismatch is followed straight to one element. That is done above this many elements, and
/// at once for a mismatch of this many bounds.
constexpr int descents = 4;
constexpr Index elements_to_descend = 64;
constexpr double plain_mismatch = 16;
/// From this many inputs on they are probed together, since each call costs as much as all of them.
constexpr std::size_t many_inputs = 16;
/// One fault spoils most gradients of a model, and each takes some hundred calls to confirm. That ends once
/// the findings times the elements come to this.
constexpr Index elements_of_findings = Index{1} << 17;
/// With no more inputs than this, each is examined whatever that costs.
constexpr std::size_t inputs_of_an_op = 5;
/// Variations go to the target together up to this many elements, if this many calls fit in the timeout.
constexpr Index elements_of_a_plan = Index{1} << 21;
constexpr Index calls_of_a_plan = 256;
/// Beyond this many elements, another round trip costs less than memory that is not in the cache.
constexpr Index elements_of_a_round_trip = Index{1} << 16;
/// Calls this quick may be made before it is known that they are needed.
constexpr double quick_call_seconds = 0.01;
/// Calls past the timeout, to bring a mismatch to a ruling.
constexpr Index overtime_calls = 400;
/// Outputs that are left out in turn, and pairs of inputs that are aliased.
constexpr std::size_t unused_outputs = 16;
constexpr int aliased_pairs = 10;
/// Hearings of one kind for one input.
constexpr int kink_hearings = 4;
constexpr Index non_finite_hearings = 16;
constexpr int singular_hearings = 32;
constexpr std::size_t jacobian_hearings = 256;
/// The worst entries, which settle a real fault before all the others are surveyed.
constexpr std::size_t first_suspects = 512;
/// Inputs that are asked for alone, and up to how many each is also left out.
constexpr int lone_inputs = 16;
constexpr int inputs_left_out = 6;

// ---- Derived

inline double allowance(DType precision, double float64_share) {
  return precision == DType::float64 ? float64_share : narrow_roundings(precision) * epsilon(precision);
}

inline double dy_scale_in(DType precision) {
  return precision == DType::float16 ? float16_dy_scale : dy_scale;
}

inline double disturbance(DType precision) {
  return precision == DType::float64 ? float64_disturbance : epsilon(precision);
}

inline double rerun_share(DType precision) {
  return precision == DType::float64 ? float64_rerun_share : rerun_roundings(precision) * epsilon(precision);
}

// ---- Native kernels

/// Gradients start at this many times the largest term, so that no rounding of the sum can hide the start.
constexpr double start_over_largest_term = 8;
/// The share of the start that adding may lose, in square roots of the dtype's epsilon, and at most.
constexpr double lost_start_roundings = 64;
constexpr double most_lost_start = 0.5;
/// Over a longer axis, a running sum in float32 outgrows the usual allowance.
constexpr Index long_sum = 1024;
/// Sooner where indices pick one term again and again, since it then rounds the same way each time.
constexpr Index long_sum_of_repeats = 128;
/// Each step can lose half a rounding, but seldom in one direction. Half-precision kernels add in float32.
constexpr double roundings_for_each_term = 1.0 / 16;

}  // namespace gradcheck::model
