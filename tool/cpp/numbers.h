#pragma once

#include "checkers/error_model.h"

// The numbers by which a Jacobian gets its units, each with its reason. Those that convict are the engine's.
namespace gradcheck::inline cpp::detail::numbers {

using model::ByDtype;

/// In units. Short enough to stay inside most domains, and no power of two, for which rounding is too
/// regular.
constexpr ByDtype<double> survey_step{0x1.6ap-11, 0x1.6ap-6};
/// The share of its move by which an output may stray from a parabola at that step. It admits a function that
/// turns within an eighth of the unit.
constexpr ByDtype<double> smooth_share{1e-5, 1e-2};
/// Roundings of the output that are added to it.
constexpr double stray_roundings = 64;
/// A shorter unit is of no use to an output that moves by fewer roundings than this.
constexpr ByDtype<double> clear_roundings{0x1p16, 0x1p8};
/// From one rung to the next, a smooth move shrinks 4 or 16 times, and never to this share.
constexpr double abrupt_share = 0x1p-8;
/// The descent goes this far below an element's size, to see that the function does become smooth.
constexpr double descent_past_own_size = 0x1p-10;
/// An element that is 0 has no size to go by.
constexpr ByDtype<double> shortest_unit_at_zero{0x1p-80, 0x1p-40};
/// In a large Jacobian, elements whose exponents lie within this many bits share a unit.
constexpr int bits_of_a_group = 4;

/// Below this share of the longest unit, the outputs that need no shorter one are judged apart.
constexpr ByDtype<double> torn_share{0x1p-8, 0x1p-4};
/// Below this share of its row, an entry is resolved too coarsely beside the others, and gets its own look.
constexpr ByDtype<double> faint_share{0x1p-12, 0x1p-6};
/// An error that is negligible beside its row and its column must still be below this share of its entry, or
/// be gone nearby. Cancellation, as in 1 - cos(x), leaves a tiny entry about this many digits.
constexpr double faint_entry_share = 5e-4;
/// Roundings of its row that an entry may hold and still be zero.
constexpr double zero_roundings = 64;
/// A unit's change in an output must be this many of its roundings for the longest steps to tell the slope
/// from twice the slope.
constexpr double visible_roundings = 2048;
/// In units: the step at which an entry's change is read.
constexpr double sway_step = 0x1p-6;
/// There, one central difference confirms an entry to this share.
constexpr ByDtype<double> right_share{1e-4, 2e-2};
/// An error counts as gone where other differences find no more than this share of it.
constexpr double gone_share = 0.25;
/// Long steps overrule short ones only up to this share of row and column. A term that is rounded away has a
/// slope near the root of epsilon, or somewhat above; a larger one may be real, and bounded.
constexpr double hidden_term_share = 1e-3;
/// Roundings of its row by which two ways of computing an output may differ. Automatic differentiation
/// divides in another order, and constants inside the function may be far larger than the row.
constexpr ByDtype<double> value_roundings{0x1p22, 0x1p7};
/// An error below the tolerance is no finding, and one of three times as much is.
constexpr double tolerance_margin = 1.5;

/// Up to this many columns and entries, every entry is verified on its own.
constexpr Index few_columns = 256;
constexpr Index entries_of_a_table = Index{1} << 22;
/// Up to this many columns, a wrong Jacobian is measured whole, to name the slip.
constexpr Index columns_of_a_table = 1024;

}  // namespace gradcheck::inline cpp::detail::numbers
