#pragma once
#include <array>

#include "checkers/error_model.h"
namespace gradcheck::model {
// ---- The comparison with an oracle. Here a "step" is what one rounding can do: half of epsilon.

/// The step of float64: it admits float32 constants.
constexpr double float64_step = 0x1p-24;
/// An output of a catalogue op that needs this much more is only as accurate as float32.
constexpr double float64_output_step = 0x1p-33;
/// An op that is held to itself has promised no accuracy: it may round many times over, or approximate. So
/// its steps count this many times, and against either unnamed oracle a shared error gets so many of those.
constexpr ByDtype<double> own_leeway{1, 2, 1.5};
constexpr ByDtype<double> shared_leeway{1, 4, 2};
/// Its inner rounding may be this many times that of its inputs, as it is in a deep model.
constexpr double own_inner_margin = 3;
/// Roundings of 1 that a backward pass such as 1 - y * y loses, however small its result.
constexpr ByDtype<double> other_formula_roundings{256, 64, 4};
/// float32 kernels use fast exponentials and keep running sums, so many of its steps count as one. These are
/// the fewest: for errors that are independent, and for one that many entries share.
constexpr double float32_scatter_steps = 32;
constexpr double float32_shared_steps = 16;
/// They grow with the root of the largest tensor, as a sum's error does, and with each term of the longest
/// sum, since like terms round alike.
constexpr double steps_for_each_root = 0.5;
constexpr double steps_for_each_term = 1.0 / 64;
/// An angle or a coordinate made from a position is rounded on the scale of the position. That is allowed up
/// to the second figure, which is still well below a step of float16.
constexpr double steps_for_each_position = 0.25;
constexpr double most_steps_for_positions = 512;

/// Disturbed runs: at first, and before a conviction. Large cases get fewer, to hold this many elements.
constexpr int first_noise_samples = 6;
constexpr int full_noise_samples = 16;
constexpr Index noise_sample_elements = Index{1} << 26;
constexpr Index fewer_sample_elements = Index{1} << 22;  ///< For an oracle that is not named.
/// The share by which inputs are disturbed: so small that curvature is below the oracle's own rounding,
/// which the second difference then measures.
constexpr ByDtype<double> inner_disturbance{0x1p-30, 0x1p-12};
/// A value that moves by this share of its size even then lies on a kink.
constexpr ByDtype<double> inner_jump{0x1p-14, 0x1p-2};
/// Unless the move is within this many roundings of the terms whose rounding the op's own result would be.
constexpr double leftover_roundings = 64;
/// Values below this share of a typical one do not move, so they may be what is left of a cancellation.
constexpr ByDtype<double> vanishing_share{0x1p-19, 0x1p-9};
/// Times that, where the samples of the same code show the cancellation above it.
constexpr double own_vanishing = 0x1p-6;
/// float32's steps that the oracle's own rounding counts for at least: kernels compute in float32.
constexpr double least_inner_steps = 4;
/// A float64 oracle is float32 inside if a second difference over the first share exceeds the second.
constexpr double inner_dtype_disturbance = 0x1p-18;
constexpr double inner_dtype_noise = 0x1p-29;
constexpr int inner_dtype_samples = 4;
/// A kink counts as near within this many steps. A smooth function's farthest move there is this many
/// deviations.
constexpr double near_kink_steps = 4;
constexpr double farthest_smooth_move = 8;
/// Before a conviction, op and oracle are run again at this many points, where each element and each
/// whole input is off by up to this many steps. That rounds every value anew, and leaves a fault as it was.
constexpr int nearby_reruns = 12;
constexpr double rerun_steps = 4;
/// The share by which a whole input is scaled, to see what a rounded constant does, and how many inputs are.
constexpr double constant_disturbance = 0x1p-8;
constexpr int scaled_inputs = 8;

/// Steps of its own size that an entry's deviation includes: about one rounding.
constexpr double own_steps = 0.5;
/// Steps of a typical entry that it includes, for cancellation in float32.
constexpr ByDtype<double> typical_steps{0.25, 0.25, 1.0 / 64};
/// Subnormal terms of a float16 sum each lose this much of the smallest number, at random.
constexpr double subnormal_loss = 0.3;
/// Steps of the mean entry that are added where many entries are pooled, so that those which have
/// saturated, and are right only absolutely, carry little weight.
constexpr double pooled_steps = 0.5;

/// Deviations from which one entry is wrong. Among millions, rounding reaches 6.
constexpr double entry_deviations = 8;
/// Fewer suffice where reruns show that the error lasts, which only that of a rounded table does.
constexpr double lasting_deviations = 5;
/// Alone, an entry must also be off by this many steps of the largest entry or of a typical one, whichever
/// is less: a slope such as y * (1 - y) has the absolute error of its rounded output.
constexpr double lone_steps_of_largest = 2;
constexpr double lone_steps_of_typical = 12;
/// What those come to for a typical entry that does not magnify rounding.
constexpr double least_resolution_steps = 16;
/// Times the noisiest disturbed run, for the median error: six roundings of one value make about 1.2.
constexpr double scatter_margin = 2;
/// The same, for an entry to count against its slice.
constexpr double outlier_margin = 2.5;
/// The median size of a normal variable, in deviations.
constexpr double median_deviation = 0.6745;
/// A slice stands out if this share of its entries is off, by this many times the usual slice's median error,
constexpr double slice_share = 0.25;
constexpr double slice_contrast = 6;
/// and if chance would put so many in it this seldom, at the rate of the other slices but at least the last.
constexpr double slice_chance = 1e-9;
constexpr double least_outlier_rate = 1e-3;
/// Entries that are pooled at least, and how many neighbours in memory count as a slice.
constexpr Index fewest_pooled = 8;
constexpr Index run_of_entries = 16;
/// Deviations of a pooled error, beyond what rounded constants can do.
constexpr double pooled_deviations = 5;
/// The share of each entry's deviation that all may have in common: along the gradient, and of one sign.
constexpr double shared_along_gradient = 0.5;
constexpr double shared_of_one_sign = 1;
/// A slice may have this many times the whole tensor's factor, for its own rounded norm or total. It must
/// also exceed the second figure times the factor that a third of the slices stay below.
constexpr double slice_factor_margin = 1.5;
constexpr double slice_factor_contrast = 12;
constexpr std::size_t fewest_peers = 4;
/// A slice may have saturated if all of it is below this share of a typical entry.
constexpr double saturated_share = 0.5;
/// If no more than this share of the entries is above a typical one, the others are also pooled without them.
constexpr double few_large_share = 1.0 / 8;

/// However much rounding might explain, a pass needs a gradient whose common factor and whose distance from
/// the true one are within these shares. So zeros, or twice the gradient, never pass.
constexpr ByDtype<double> most_factor{5e-6, 5e-4, 0.12};
constexpr double most_distance = 0.35;
/// The exception is a gradient within so many deviations of zero, and for each of them within the second
/// figure's steps of the size of its terms.
constexpr ByDtype<double> zero_deviations{8, 8, 2};
constexpr double zero_steps = 4;

/// An entry below this share of the mean one gets differences too, in float64.
constexpr double faint_share = 0x1p-12;

/// A running sum of like terms can lose this many steps for each term. One of n random terms loses about the
/// root of n over the second figure.
constexpr double worst_steps_for_each_term = 0.25;
constexpr double terms_for_a_squared_step = 32;

/// The largest dy that a float16 gradient is scaled up with, until a typical entry is so many times the
/// smallest normal number.
constexpr double most_loss_scale = 0x1p14;
constexpr double scaled_normals = 64;

/// A dy that stalls a narrow sum has one large term, and up to this many small ones.
constexpr std::size_t most_summands = 128;
/// Their sizes: below half of the large term's last place, and then with room for terms that come out uneven.
constexpr std::array stalling_steps{0.45, 0.2};
/// An output whose slope is below this share of a typical one is left out, as the slope may have cancelled.
constexpr double least_summand = 0.25;
/// The sum has stalled if it loses this many steps, which is more than a few roundings do, at this many
/// scales of dy.
constexpr double stalled_steps = 8;
constexpr int stalling_scales = 8;
/// A sum is narrow if its error shrinks this much when dy is sent in parts.
constexpr double gain_of_parts = 2.5;

/// Entries that are moved alone before a conviction, and times that this may clear all the suspects.
constexpr std::size_t moved_suspects = 4;
constexpr int rounds_of_hearings = 4;
/// Such a move starts at this many steps, and grows to this many units while no output can tell.
constexpr double first_move_steps = 2;
constexpr double longest_hidden_move = 8;
/// If more than this share of the entries could be missing altogether, the verdict is `inconclusive`.
constexpr double most_blurred_share = 0.25;

/// An oracle that is float32 inside is confirmed to this share along so many random directions, with steps
/// of one of these shares of a typical element: for smooth functions, long sums, and kinks. Its entries are
/// verified only if the op disagrees with it.
constexpr double spot_check_share = 0.02;
constexpr int spot_checks = 4;
constexpr std::array<double, 3> spot_check_steps{0x1p-9, 0x1p-5, 0x1p-14};

/// Where the oracle has no backward pass: steps by which the op's own inputs are disturbed, which
/// drowns its own rounding, and the steps of a typical entry that stand in for that.
constexpr int claim_noise_samples = 8;
constexpr double claim_disturbance_steps = 16;
constexpr double claim_typical_steps = 1;
/// The step of its differences, as a share of the input. One-sided slopes bound the truth, so it is short.
constexpr ByDtype<double> reference_step{0x1p-22, 0x1p-9};
/// Probes for each input: enough in a wide dtype; in a half type, as many as this many elements pay for.
constexpr Index wide_probes = 32;
constexpr Index probe_elements = 8'000'000;
constexpr Index fewest_half_probes = 128;
constexpr Index most_half_probes = 2048;
}  // namespace gradcheck::model
