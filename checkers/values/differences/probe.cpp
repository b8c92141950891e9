#include "checkers/values/differences/probe.h"

#include "ops/vectorise.h"

namespace gradcheck {
namespace {

struct Spread {
  double largest = 0;
  double squares = 0;
  double count = 0;

  Spread& operator+=(const Spread& other) {
    largest = std::max(largest, other.largest);
    squares += other.squares;
    count += other.count;
    return *this;
  }
};

GRADCHECK_VECTORISED Spread spread_of(const double* g, const double* x, Index count, double per_unit) {
  const auto size = [&](Index i) {
    const double scaled = std::abs(g[i]) * per_unit * scale_of(x[i]);
    return scaled <= std::numeric_limits<double>::max() ? scaled : 0;
  };
  return {max_of(count, 0, size), sum_of(count, [&](Index i) { return size(i) * size(i); }),
          sum_of(count, [&](Index i) { return size(i) > 0 ? 1.0 : 0.0; })};
}

}  // namespace

Yardstick::Yardstick(const Subject& subject, const Claim& claim, int place, double mean_weight)
    : weight(mean_weight) {
  const double* const x = subject.input(place).floats().data();
  const Magnitudes sizes = magnitudes_of(claim.stored());
  const auto measure = [&](double unit) {
    return claim.sum([&](Index first, std::span<const double> g) {
      return spread_of(g.data(), x + first, std::ssize(g), 1 / unit);
    });
  };
  double unit = std::max(sizes.largest, std::numeric_limits<double>::min());
  Spread spread = measure(unit);
  if (std::isinf(spread.squares)) spread = measure(unit *= spread.largest);
  largest = unit * spread.largest;
  typical = unit * std::sqrt(spread.squares / std::max(spread.count, 1.0));
  largest_unscaled = sizes.largest;
  if (subject.rounding.forgiven() > 0 && claim.size() > 0) {
    const double least_scale = scale_of(std::ranges::min(subject.input(place).floats(), {}, scale_of));
    forgivable = std::min(largest, model::forgiven_scales * least_scale * sizes.largest);
  }
  all_finite = sizes.all_finite;
  if (weight == 0) weight = 1;
  output_scale = subject.natural_scale;
}

Resolution Yardstick::resolution(double bound) const {
  const bool is_zero = typical <= bound / model::zero_gradient_ratio;
  return {model::bounds_to_report * bound / (is_zero ? weight : typical), is_zero};
}

double Yardstick::coarseness(double bound) const {
  const Resolution result = resolution(bound);
  return result.absolute ? result.value / output_scale : result.value;
}

Probe Prober::compare(const Direction& direction, const Slopes& slopes, double bias, double spread) const {
  const Subject& subject = differencer_.subject;
  const double unit = std::max(yardstick.largest, std::numeric_limits<double>::min());
  const Tuning& tuning = differencer_.tuning;
  double moved = 0;
  for (const Move& move : direction) moved += static_cast<double>(move.elements.size());
  const auto under = [&](const Tensor& weights, const Claims& claims) {
    const Estimate measured = weigh(slopes, weights);
    const Projection claimed = project(subject, claims, direction, unit);
    const double size = unit * std::sqrt(claimed.squares);
    Probe probe{direction[0].elements, std::abs(claimed.sum - measured.value),
                measured.bound() + bias * (size + measured.size), size};
    probe.lean = claimed.sum - measured.value;
    const double negligible = std::max(tuning.goal / model::bounds_to_report * size / std::sqrt(moved),
                                       model::forgiven_in_a_probe * tuning.forgiven * yardstick.forgivable);
    if (probe.gap <= probe.bound + negligible) {
      probe.is_lenient = probe.gap > probe.bound;
      probe.bound = std::max(probe.bound, probe.gap);
    } else {
      probe.mismatched_under = weights;
    }
    probe.moved = slopes.moved;
    probe.slope_size = measured.size;
    return probe;
  };
  Probe plain = under(base_.weights, base_.claims);
  if (plain.mismatches()) return plain;
  // On a large case the extra backward call is spent only where the outputs differ widely in size.
  const Tensor whitened = whiten(base_.weights, slopes, differencer_.tuning,
                                 subject.size() > chunk_elements ? model::spread_worth_whitening : spread);
  if (whitened) {
    const Probe second = under(whitened, subject.gradient(whitened));
    if (std::isfinite(second.gap)) plain.mismatched_under = second.mismatched_under;
  }
  return plain;
}

Probe Prober::compare_glance(const Direction& direction, const Slopes& slopes, double step) const {
  const Tuning& tuning = differencer_.tuning;
  const double spread = model::spread_within_a_glance / std::sqrt(static_cast<double>(slopes.value.size()));
  Probe probe = compare(direction, slopes, tuning.glance_bias, spread);
  probe.direction = direction;
  probe.unseen = yardstick.weight * differencer_.absorbed_by_a_glance() * tuning.glance_step / step;
  return probe;
}

Probe Prober::second_look(const Elements& elements, double step) {
  const Direction direction{{place_, elements, random_.bits(), differencer_.tuning.glance_bits}};
  return compare_glance(direction, differencer_.second_look(direction, step), step);
}

std::optional<Probe> Prober::closer_look(Probe last) {
  std::optional<Probe> best;
  double step = differencer_.tuning.glance_step;
  // In the last look, a few elements could all stay on their stairs of a float32 inside.
  const int looks = model::closer_looks - static_cast<int>(last.elements.size() < model::elements_to_descend);
  // Other weights serve outputs of very different sizes, and change with the step.
  for (int look = 0; look < looks && identical(last.mismatched_under, base_.weights); ++look) {
    const double longer = std::exchange(step, step / model::closer_look_ratio);
    Probe probe = look_along(last.direction, step);
    if (std::abs(probe.lean - last.lean) <= model::lasting_change * last.gap) {
      telling_step_ = longer;
      return std::nullopt;
    }
    if (!probe.mismatches()) return model::conviction_margin * probe.bound < last.gap || best ? probe : best;
    // Noise gives another gap each time, but one may be small by chance.
    if (const double noise = std::max(probe.gap, last.gap); noise < (best ? best->bound : infinity)) {
      best = probe;
      best->bound = noise;
      best->mismatched_under = {};
    }
    last = std::move(probe);
  }
  return best;
}

bool Prober::is_beyond_curvature(const Probe& glance) const {
  const Subject& subject = differencer_.subject;
  const double step = differencer_.tuning.glance_step;
  const double room = model::lasting_change * glance.gap;
  if (!(std::abs(look_along(glance.direction, step / model::closer_look_ratio).lean - glance.lean) <= room))
    return false;
  const double here = project(subject, base_.claims, glance.direction, 1).sum;
  return std::ranges::all_of(
      subject.gradients_near(
          {point_along(subject, glance.direction, step), point_along(subject, glance.direction, -step)},
          base_.weights),
      [&](const Claims& claims) {
        return !claims.empty() && std::abs(project(subject, claims, glance.direction, 1).sum - here) <= room;
      });
}

Direction Prober::direction_of_glance(std::size_t number, const Elements& elements) const {
  return {{place_, elements, random_bits(glance_seed_, number), differencer_.tuning.glance_bits}};
}

Probe Prober::glance(const Elements& elements) {
  return glance_along(direction_of_glance(glances_++, elements));
}

Probe Prober::climb(const Elements& elements) {
  const Direction direction{differencer_.random_move(place_, elements, random_.bits())};
  const double bias = allows_bias ? differencer_.tuning.bias : differencer_.tuning.glance_bias;
  const Slopes slopes = differencer_.ladder(direction);
  Probe probe = compare(direction, slopes, bias);
  if (!slopes.if_flat || (!probe.mismatches() && probe.claim_size > probe.bound)) return probe;
  Probe flat = compare(direction, *slopes.if_flat, bias);
  flat.on_a_stair = true;
  flat.moved = magnitudes_of(slopes.if_flat->value.floats()).largest > 0;
  return flat.mismatches() ? probe : flat;
}

Index Prober::descend(Elements elements, const Tensor& weights) {
  const Subject& subject = differencer_.subject;
  const Claims claims = identical(weights, base_.weights) ? base_.claims : subject.gradient(weights);
  const std::uint64_t seed = random_.bits();
  while (elements.size() > 1) {
    const std::array<Elements, 2> halves = elements.halves();
    std::array<double, 2> gaps{};
    for (std::size_t k = 0; k < halves.size(); ++k) {
      const Direction direction{{place_, halves[k], seed, differencer_.tuning.glance_bits}};
      gaps[k] = std::abs(project(subject, claims, direction, 1).sum -
                         weigh(telling_step_ > 0 ? differencer_.look(direction, telling_step_)
                                                 : differencer_.glance(direction),
                               weights)
                             .value);
    }
    elements = halves[gaps[1] > gaps[0] ? 1 : 0];
  }
  return elements[0];
}

}  // namespace gradcheck
