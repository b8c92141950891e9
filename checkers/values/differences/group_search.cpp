#include "checkers/values/differences/group_search.h"

namespace gradcheck {

bool is_model(const Differencer& differencer) {
  const Subject& subject = differencer.subject;
  return subject.wrt.size() >= model::many_inputs && subject.size() > model::dear_case &&
         subject.precision() == DType::float64;
}

GroupSearch::GroupSearch(const Differencer& differencer, const Trial& base, double mean_weight,
                         std::uint64_t seed)
    : differencer_(differencer), subject_(differencer.subject), base_(base), seed_(seed) {
  // An approximate gradient mismatches in every group.
  if (differencer.tuning.forgiven > 0) return;
  Group with_gradient{{}, model::first_group_step};
  Group without = with_gradient;  // A mask is among these, and to move it changes the slopes of all others.
  for (int place = 0; place < subject_.places(); ++place) {
    const Tensor& x = subject_.input(place);
    const Yardstick yardstick(subject_, base.claims[place], place, mean_weight);
    if (x.size() == 0 || !magnitudes_of(x.floats()).all_finite || !yardstick.all_finite) continue;
    yardsticks_.emplace(place, yardstick);
    (base.claims[place].is_zero() ? without : with_gradient).places.push_back(place);
  }
  for (Group* group : {&without, &with_gradient}) {
    if (!group->places.empty()) open_.push_back(std::move(*group));
  }
}

Direction GroupSearch::direction_of(std::span<const int> places) const {
  Direction direction;
  for (const int place : places)
    direction.push_back(
        {place, Elements(subject_.input(place).size()), random_bits(seed_, place), model::group_bits});
  return direction;
}

GroupSearch::Look GroupSearch::look_along(const Direction& direction, std::size_t step) const {
  double unit = std::numeric_limits<double>::min();
  for (const Move& move : direction)
    unit = std::max(unit, magnitudes_of(base_.claims[move.place].stored()).largest);
  const Slopes slopes = differencer_.look(direction, model::group_steps[step]);
  const Estimate measured = weigh(slopes, base_.weights);
  const Projection claimed = project(subject_, base_.claims, direction, unit);
  const double size = unit * std::sqrt(claimed.squares) + measured.size;
  const double from_sizes = differencer_.tuning.glance_bias * size;
  return {step, claimed.sum - measured.value, from_sizes, measured.bound() + from_sizes, slopes.moved};
}

GroupSearch::Settlement GroupSearch::settle(const Direction& direction, std::size_t first_step) const {
  constexpr double deep_roundings = 32;  // The noise of many layers is more than that of one rounding.
  constexpr double same_share = 1e-2;    // Crossed kinks hardly ever come this close to the last gap.
  Look last = look_along(direction, first_step);
  if (last.agrees()) return {last};
  Look noisy{.bound = infinity};
  for (std::size_t step = first_step + 1; step < model::group_steps.size(); ++step) {
    Look look = look_along(direction, step);
    const double gap = std::abs(last.lean);
    const double change = std::abs(look.lean - last.lean);
    const bool is_close = std::abs(look.lean) <= deep_roundings * look.bound;
    const bool can_go_on = step + 1 < model::group_steps.size() && !is_close;
    if (change <= (can_go_on ? same_share : model::lasting_change) * gap)
      return {can_go_on ? last : look, true};
    if (is_close) {
      look.bound = std::max(look.bound, model::conviction_margin * std::abs(look.lean));
      if (model::conviction_margin * look.bound < gap) return {look, false, true};
      last.bound = model::conviction_margin * gap;
      return {last, false, step > first_step + 1};
    }
    // Noise gives another gap each time, but one may be small by chance.
    if (const double noise = std::max(std::abs(look.lean), gap); noise < noisy.bound) {
      noisy = look;
      noisy.bound = noise;
    }
    last = look;
  }
  return {noisy, false, true};
}

std::optional<Term> GroupSearch::next_suspect() {
  while (!open_.empty()) {
    const Group group = std::move(open_.back());
    open_.pop_back();
    const Settlement settlement = group.mismatch ? Settlement{*group.mismatch, true}
                                                 : settle(direction_of(group.places), group.first_step);
    if (!settlement.lasts) {
      accept(group, settlement);
    } else if (group.places.size() == 1) {
      subject_.session().has_open_mismatch = true;
      return worst_element(group.places[0], settlement.look);
    } else {
      halve(group, settlement.look);
    }
  }
  return std::nullopt;
}

Term GroupSearch::worst_element(int place, Look mismatch) const {
  Direction direction = direction_of(std::array{place});
  Elements& elements = direction[0].elements;
  while (elements.size() > 1) {
    const std::array<Elements, 2> halves = elements.halves();
    elements = halves[0];
    const double first = look_along(direction, mismatch.step).lean;
    const bool is_second_worse = std::abs(mismatch.lean - first) > std::abs(first);
    mismatch.lean = is_second_worse ? mismatch.lean - first : first;
    if (is_second_worse) elements = halves[1];
  }
  return {place, elements[0]};
}

/// Slopes add up, so one look gives the mismatch of both halves.
void GroupSearch::halve(const Group& group, const Look& mismatch) {
  const auto middle = group.places.begin() + std::ssize(group.places) / 2;
  std::array<Group, 2> halves{Group{{group.places.begin(), middle}, mismatch.step},
                              Group{{middle, group.places.end()}, mismatch.step}};
  std::array<Look, 2> looks{look_along(direction_of(halves[0].places), mismatch.step), mismatch};
  looks[1].lean -= looks[0].lean;
  const std::size_t worse = std::abs(looks[1].lean) > std::abs(looks[0].lean) ? 1 : 0;
  halves[worse].mismatch = looks[worse];
  open_.push_back(std::move(halves[1 - worse]));
  open_.push_back(std::move(halves[worse]));
}

void GroupSearch::accept(const Group& group, const Settlement& settlement) {
  const Look& look = settlement.look;
  const Tuning& tuning = differencer_.tuning;
  const double shortness = tuning.glance_step / model::group_steps[look.step];
  const auto left_beyond = [&](double enough) {
    std::vector<int> left;
    for (const int place : group.places) {
      const Yardstick& yardstick = yardsticks_.at(place);
      const double bound = look.bound + yardstick.weight * differencer_.absorbed_by_a_glance() * shortness;
      // A zero gradient needs a step as long as it would get alone, and one that is known to get through.
      const bool is_seen =
          yardstick.resolution(bound).absolute ? shortness <= 1 && !bounds.empty() : look.moved;
      if (is_seen && yardstick.coarseness(bound) <= enough) {
        bounds[place] = bound;
      } else {
        left.push_back(place);
      }
    }
    return left;
  };
  double elements = 0;
  for (const int place : group.places) elements += static_cast<double>(subject_.input(place).size());
  std::vector<int> left = left_beyond(std::max(
      {model::glance_resolution, model::glance_resolution_per_root * std::sqrt(elements), 2 * tuning.goal}));
  if (left.size() == group.places.size() && settlement.has_overturned)
    left = left_beyond(
        std::max(subject_.size() > model::large_case ? model::fine_enough_if_large : 0, tuning.fine_enough));
  // Fewer inputs, with smaller gradients, may bear a longer step.
  const bool can_go_on =
      left.size() < group.places.size() || (look.step == group.first_step && look.step > 0);
  const std::size_t longer = std::max<std::size_t>(look.step, 1) - 1;
  if (!left.empty() && can_go_on) {
    open_.push_back({std::move(left), longer});
  } else if (left.size() > 1 && settlement.has_overturned) {
    const auto middle = left.begin() + std::ssize(left) / 2;
    open_.push_back({{middle, left.end()}, longer});
    open_.push_back({{left.begin(), middle}, longer});
  }
}

bool GroupSearch::clears(Direction direction) const {
  if (direction.empty() || bounds.empty()) return false;
  for (Move& move : direction) move.bits = model::group_bits;
  const Settlement settlement = settle(direction, model::first_band_step);
  const Look& look = settlement.look;
  if (settlement.lasts || !std::isfinite(look.bound)) return false;
  // The largest entries must not set the bound for the others.
  return settlement.has_overturned || look.from_sizes <= look.bound / 2;
}

}  // namespace gradcheck
