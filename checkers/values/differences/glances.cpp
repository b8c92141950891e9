#include "checkers/values/differences/glances.h"

#include "checkers/values/kinks/kinks.h"

namespace gradcheck {

double Glances::noise_of_a_zero() const {
  if (subject_.precision() != DType::float64) return 0;
  const double terms = subject_.terms_of(subject_.input(place_).size()) / model::saturation_scale;
  return model::cancellation_roundings(DType::float64) * tuning_.eps *
         std::max(std::min(yardstick_.largest, yardstick_.weight * subject_.natural_scale),
                  yardstick_.weight * terms);
}

bool Glances::is_noise(const Probe& probe) const {
  return probe.claim_size <= 2 * std::sqrt(static_cast<double>(probe.elements.size())) * noise_of_a_zero();
}

bool Glances::suffices(const Probe& probe, bool is_whole) {
  if (probe.mismatches()) return false;
  resolves_small_steps_ = resolves_small_steps_ || probe.moved;
  if (!resolves_small_steps_) return false;
  const double root = std::sqrt(static_cast<double>(probe.elements.size()));
  const double enough =
      std::max({model::glance_resolution, model::glance_resolution_per_root * root, 2 * tuning_.goal});
  const double bound = probe.bound + probe.unseen;
  const bool fine = yardstick_.coarseness(bound) <= enough || is_forgiven(bound);
  if (is_whole) return fine;
  // A band of small entries must be resolved on its own scale, or a ladder may see more.
  return subject_.size() > model::large_case || (fine && is_noise(probe)) ||
         probe.bound <= std::max(model::glance_resolution_of_band, tuning_.goal) *
                            std::max(probe.claim_size, probe.slope_size);
}

bool Glances::accept(const Probe& probe, bool is_whole) {
  resolves_small_steps_ = true;
  if (is_whole) worst_bound = std::max(worst_bound, probe.bound + probe.unseen);
  return true;
}

bool Glances::settles(const Probe& probe, bool is_whole) {
  return suffices(probe, is_whole) && accept(probe, is_whole);
}

Probe Glances::look_at(const Elements& elements, bool is_whole) {
  Probe probe = prober_.glance(elements);
  // Errors that matter can cancel in one sum by chance, the more easily the fewer they are.
  const int repeats = elements.size() <= model::elements_to_descend || forgiven() > 0
                          ? model::lenient_repeats
                          : static_cast<int>(elements.size() <= model::dear_case);
  for (int again = 0; probe.is_lenient && again < repeats; ++again) {
    if (Probe other = prober_.glance(elements); !(other.gap <= probe.gap)) probe = std::move(other);
  }
  // Outputs that stay put have no error, but the claim has.
  if (!probe.moved && probe.bound < infinity && is_noise(probe) &&
      (probe.slope_size == 0 || probe.gap <= probe.bound))
    probe.mismatched_under = {};
  if (suffices(probe, is_whole) || !probe.moved || !(probe.gap <= model::curved_glance * probe.bound))
    return probe;
  if (probe.mismatches()) subject_.session().has_open_mismatch = true;
  Probe second =
      prober_.second_look(elements, probe.mismatches() ? tuning_.glance_step : model::long_look_step);
  return suffices(second, is_whole) ? second : probe;
}

bool Glances::settles_coarsely(const Probe& first, bool is_whole) {
  if (subject_.size() <= model::dear_case && tuning_.goal == 0) return false;
  const std::optional<Probe> look = first.mismatches() ? prober_.closer_look(first) : first;
  return look && accepts_coarsely(*look, is_whole);
}

bool Glances::accepts_coarsely(const Probe& look, bool is_whole) {
  if (look.mismatches() || !(look.moved || (resolves_small_steps_ && !is_whole))) return false;
  const double enough =
      std::max(subject_.size() > model::large_case ? model::fine_enough_if_large : 0, tuning_.fine_enough);
  const bool is_fine = is_whole
                           ? yardstick_.coarseness(look.bound + look.unseen) <= enough
                           : look.bound <= enough * look.claim_size || subject_.size() > model::dear_case;
  return is_fine && accept(look, is_whole);
}

Elements Glances::crossing_a_kink(const Probe& first, Random& random) {
  Elements left = first.elements;
  if (subject_.size() <= model::dear_case || !first.mismatches()) return left;
  for (const double step : model::steps_between_kinks) {
    Move others = differencer_.random_move(place_, left, random.bits());
    // Holding those that cross lets a few others cross them.
    for (int round = 0; round < model::kink_rounds && others.elements.size() > 0; ++round) {
      const Elements before =
          std::exchange(others.elements, clear_of_kinks(differencer_, base_, others, step));
      if (others.elements == before) break;
    }
    if (others.elements.size() == 0) continue;
    // With no kink to explain it, the first mismatch stands.
    if (others.elements == first.elements || !accepts_coarsely(prober_.look_along({others}, step), true))
      break;
    std::vector<bool> is_clear(subject_.input(place_).size());
    for (Index k = 0; k < others.elements.size(); ++k) is_clear[others.elements[k]] = true;
    left = left.where([&](Index i) { return !is_clear[i]; });
  }
  return left;
}

}  // namespace gradcheck
