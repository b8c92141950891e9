#include "checkers/values/differences/ladder.h"

#include <limits>

#include "ops/kernels/arithmetic.h"
#include "ops/vectorise.h"

namespace gradcheck {
namespace {

using model::coarsest_step;
using model::noise_margin;
using model::rung_ratio;

GRADCHECK_VECTORISED double central_difference(const double* __restrict plus, const double* __restrict minus,
                                               const double* __restrict y, Index count, const Tuning& tuning,
                                               double step, double* __restrict value,
                                               double* __restrict bound) {
  const double per_step = 1 / step;
  const double rounding = noise_margin * tuning.eps * per_step;
  const double floor = tuning.tiny * per_step;
  const double bias = tuning.glance_bias;
  for (Index j = 0; j < count; ++j) {
    value[j] = (plus[j] - minus[j]) * (per_step / 2);
    const double moved = rounding * std::abs(y[j]) + bias * std::abs(value[j]);
    bound[j] = floor + (value[j] == 0 ? 0 : moved);
  }
  return sum_of(count,
                [&](Index j) { return std::abs(value[j]) > model::clear_move * bound[j] ? 1.0 : 0.0; });
}

Slopes central_slopes(const Tensor& plus, const Tensor& minus, const Tensor& y, const Tuning& tuning,
                      double step) {
  Slopes slopes{Tensor::uninitialised(y.shape()), Tensor::uninitialised(y.shape())};
  slopes.moved = 0 < parallel_sum(y.size(), [&](Index first, Index last) {
                   return central_difference(plus.floats().data() + first, minus.floats().data() + first,
                                             y.floats().data() + first, last - first, tuning, step,
                                             slopes.value.writable_floats().data() + first,
                                             slopes.bound.writable_floats().data() + first);
                 });
  return slopes;
}

/// Whether the two one-sided differences part ways, as they do across a kink.
bool bends(const Tensor& plus, const Tensor& minus, const Tensor& y, const Tuning& tuning) {
  double bend = 0;
  double move = 0;
  for (Index j = 0; j < y.size(); ++j) {
    const double up = plus.floats()[j] - y.floats()[j];
    const double down = minus.floats()[j] - y.floats()[j];
    if (!std::isfinite(y.floats()[j])) continue;
    bend += std::max(std::abs(up + down) - noise_margin * tuning.eps * std::abs(y.floats()[j]), 0.0);
    move += std::abs(up) + std::abs(down);
  }
  return !(bend <= model::smooth_drift * tuning.glance_step * move);
}

/// The best window so far. A coarser one replaces it only if it is tighter and they overlap: at
/// large steps a fast oscillation has slope 0 with a tiny bound.
struct Choice {
  double value = 0;
  double bound = infinity;

  void offer(double new_value, double new_bound) {
    if (new_bound < bound && std::abs(new_value - value) <= new_bound + bound) *this = {new_value, new_bound};
  }
};

/// One output on its way up the ladder, from the finest rung to the coarsest.
struct Climber {
  std::array<double, 2> slope{};  ///< At the last two rungs, finer first.
  std::array<double, 2> bend{};
  std::array<double, 2> reach{};
  double previous_move = 0;
  double noise = 0;
  Choice smooth;
  Choice stepped;         ///< The same, if the output moves in stairs.
  double stair = 0;       ///< Its first move, if it was flat at the finest rung.
  double flat_up_to = 0;  ///< The last step before that move.
  double largest_move = 0;
  bool moved_up = false;
  bool moved_down = false;
};

/// The half type that the outputs were rounded to, else float32. Unlike a quantiser's fixed grid, a float
/// type gives large values fewer bits after the point than small ones.
DType inner_dtype(const std::vector<double>& outputs) {
  for (const DType half : {DType::bfloat16, DType::float16}) {
    if (!std::ranges::all_of(outputs, [&](double y) { return round_to(y, half) == y; })) continue;
    double grid = 1;
    for (const double y : outputs) {
      while (std::fmod(y, grid) != 0) grid /= 2;
    }
    int unused_bits = 0;
    for (const double y : outputs) {
      if (y != 0) unused_bits += std::max(0, std::ilogb(y * epsilon(half) / grid));
    }
    if (grid < 1 && unused_bits >= model::telling_bits) return half;
  }
  return DType::float32;
}

class Ladder {
 public:
  Ladder(const Differencer& differencer, int side, double finest, double input_scale)
      : y_(differencer.subject.y.floats()),
        inner_noise_(differencer.inner_noise.floats()),
        tuning_(differencer.tuning),
        has_flat_pieces_(differencer.has_flat_pieces),
        side_(side),
        input_scale_(input_scale),
        step_(finest),
        slots_(y_.size(), -1),
        seen_(y_.begin(), y_.begin() + std::min(std::ssize(y_), model::outputs_for_a_dtype)) {}

  /// Takes the outputs at x + h v and x - h v (the same tensor twice for one side), and moves up a rung.
  void feed(const Tensor& plus, const Tensor& minus, const Tensor* weights, std::vector<Estimate>* windows) {
    window_ = {};
    for (Index j = 0; j < std::ssize(y_); ++j) {
      const double up = plus.floats()[j] == y_[j] ? 0 : plus.floats()[j] - y_[j];
      const double down = minus.floats()[j] == y_[j] ? 0 : minus.floats()[j] - y_[j];
      if (slots_[j] < 0 && up == 0 && down == 0) continue;
      if (slots_[j] < 0) start(j, up, down);
      if (climbers_[slots_[j]].stair > 0 && std::ssize(seen_) < 2 * model::outputs_for_a_dtype)
        seen_.insert(seen_.end(), {plus.floats()[j], minus.floats()[j]});
      advance(climbers_[slots_[j]], j, up, down, weights != nullptr ? weights->floats()[j] : 0);
    }
    if (windows != nullptr && has_window()) windows->push_back(window_);
    ++rung_;
    step_ *= rung_ratio;
  }

  /// The arguments carry what all ladders of the op have shown.
  Slopes finish(double& quantum, double& inner_eps) {
    std::erase_if(seen_, [](double y) { return !std::isfinite(y); });
    std::sort(seen_.begin(), seen_.end());
    seen_.erase(std::unique(seen_.begin(), seen_.end()), seen_.end());
    inner_eps_ = inner_eps = std::max(inner_eps, epsilon(inner_dtype(seen_)));
    std::vector<double> stairs;
    for (Index j = 0; j < std::ssize(y_); ++j) {
      if (slots_[j] < 0) continue;
      const Climber& c = climbers_[slots_[j]];
      if (c.moved_up && c.moved_down && c.stair > model::stair_roundings * tuning_.eps * std::abs(y_[j]) &&
          c.stair < c.largest_move / model::stairs_of_a_quantum)
        stairs.push_back(c.stair);
    }
    std::sort(stairs.begin(), stairs.end());
    if (stairs.size() * 2 > climbers_.size()) quantum = std::max(quantum, stairs[stairs.size() / 2]);

    Slopes slopes = read(quantum, false);
    for (Index j = 0; j < std::ssize(y_) && !slopes.if_flat; ++j) {
      if (slots_[j] >= 0 && may_be_flat(climbers_[slots_[j]], j))
        slopes.if_flat = std::make_shared<const Slopes>(read(0, true));
    }
    return slopes;
  }

 private:
  [[nodiscard]] Slopes read(double quantum, bool stairs_are_meant) const {
    const Shape shape{std::ssize(y_)};
    Slopes slopes{Tensor::zeros(shape), Tensor::uninitialised(shape), !climbers_.empty(), jumps_};
    slopes.is_rough = is_rough_;
    for (Index j = 0; j < std::ssize(y_); ++j) {
      Choice best{0, noise_margin * (rounding(j, 0) + quantum) / coarsest_step};
      const Climber* const c = slots_[j] >= 0 ? &climbers_[slots_[j]] : nullptr;
      if (c != nullptr && !(stairs_are_meant && may_be_flat(*c, j))) {
        best = choose(*c, j, quantum, slopes);
      }
      slopes.value.writable_floats()[j] = best.value;
      slopes.bound.writable_floats()[j] = std::isnan(best.bound) ? infinity : best.bound;
    }
    return slopes;
  }

  /// Whether the output stayed put for longer than rounding explains, even that of a narrower dtype inside.
  [[nodiscard]] bool may_be_flat(const Climber& c, Index j) const {
    const double slope = std::abs(c.stepped.value);
    // An input of zero says nothing of the size of what it is added to.
    const double scale =
        input_scale_ > model::smallest_input_scale ? std::max(input_scale_, model::least_stair_scale) : 1;
    const double rounded =
        has_flat_pieces_ ? 0 : model::inner_stair_roundings * inner_eps_ * (std::abs(y_[j]) + slope * scale);
    return c.stair > 0 && std::max(c.stair, slope * c.flat_up_to) >
                              std::max(rounded, model::inner_stair_roundings * tuning_.eps);
  }

  /// One-sided slopes are taken between two rungs, so they need one more.
  [[nodiscard]] int first_window() const { return side_ == 0 ? 2 : 3; }
  [[nodiscard]] bool has_window() const { return rung_ >= first_window(); }
  /// The shortest distance that a slope of the current window spans.
  [[nodiscard]] double window_step() const { return step_ / (side_ == 0 ? 16 : 64); }
  [[nodiscard]] double rounding(Index j, double move) const {
    return tuning_.eps * (std::abs(y_[j]) + move) + tuning_.tiny +
           (inner_noise_.empty() ? 0 : inner_noise_[j]);
  }

  void start(Index j, double up, double down) {
    slots_[j] = static_cast<std::int32_t>(climbers_.size());
    Climber& c = climbers_.emplace_back();
    if (rung_ > first_window()) c.smooth = {0, noise_margin * rounding(j, 0) * rung_ratio / window_step()};
    const double stair = std::min(up != 0 ? std::abs(up) : infinity, down != 0 ? std::abs(down) : infinity);
    if (rung_ > 0 && std::isfinite(stair)) c.stair = stair;
    c.flat_up_to = step_ / rung_ratio;
  }

  void advance(Climber& c, Index j, double up, double down, double weight) {
    const double reach = std::max(std::abs(up), std::abs(down));
    const double slope =
        side_ == 0 ? (up - down) / (2 * step_) : side_ * (up - c.previous_move) / (0.75 * step_);
    const double bend = side_ == 0 ? (up + down) / step_ : 0;
    // A move that does not grow with the step, and that rounding does not explain.
    if (side_ != 0 && rung_ == 1 &&
        std::abs(c.previous_move) > model::jump_share * reach + model::clear_move * rounding(j, 0))
      jumps_ = true;
    if (std::isfinite(reach)) c.largest_move = std::max(c.largest_move, reach);
    c.moved_up = c.moved_up || (up != 0 && std::isfinite(up));
    c.moved_down = c.moved_down || (down != 0 && std::isfinite(down));
    if (has_window()) extrapolate(c, j, slope, bend, weight);
    c.slope = {c.slope[1], slope};
    c.bend = {c.bend[1], bend};
    c.reach = {c.reach[1], reach};
    c.previous_move = up;
  }

  /// Richardson extrapolation over three rungs. The coefficients are those for a ratio of 4.
  void extrapolate(Climber& c, Index j, double slope, double bend, double weight) {
    const double gain = side_ == 0 ? 16 : 4;  // How fast the leading error shrinks from rung to rung.
    const double coarse = (gain * c.slope[1] - slope) / (gain - 1);
    const double fine = (gain * c.slope[0] - c.slope[1]) / (gain - 1);
    const double value = fine + (fine - coarse) / (gain * gain - 1);
    // Half the gap between the one-sided slopes. Without it, relu near 0 converges to 0.5.
    const double kink = std::abs(64 * (4 * c.bend[0] - c.bend[1]) - (4 * c.bend[1] - bend)) / 378;
    const double h = window_step();
    const double noise = (std::abs(fine - coarse) + kink) * h;
    if (!std::isfinite(noise)) {
      if (weight != 0) window_.worst_case = infinity;
      return;
    }
    if (rung_ == first_window() &&
        noise > std::max(model::rough_share * c.reach[0], model::clear_move * rounding(j, 0)) && c.stair == 0)
      is_rough_ = true;
    if (rung_ == first_window() + 1 && noise > c.noise) {
      // One sample of noise is too few, so the finest window also takes its neighbour's.
      c.smooth.bound += noise_margin * (noise - c.noise) * rung_ratio / h;
      c.stepped.bound += noise_margin * (noise - c.noise) * rung_ratio / h;
    }
    c.noise = std::max(c.noise, noise);
    const double bound = noise_margin * (c.noise + rounding(j, c.reach[0])) / h;
    c.smooth.offer(value, bound);
    c.stepped.offer(value, bound + noise_margin * c.stair / h);
    window_.value += weight * value;
    window_.worst_case += std::abs(weight) * bound;
  }

  Choice choose(const Climber& c, Index j, double quantum, Slopes& slopes) const {
    if (c.stair == 0) return c.smooth;
    // Moving on one side alone is a kink nearby, unless the first move is as small as rounding.
    const bool is_rounding =
        c.stair <= model::stair_roundings * (tuning_.eps * std::max(std::abs(y_[j]), 1.0) + quantum);
    const bool both_sides = side_ == 0 && c.moved_up && c.moved_down;
    if (!both_sides && !is_rounding) return c.smooth;
    if (is_rounding || c.stair <= c.largest_move / model::stairs_of_a_slope) return c.stepped;
    slopes.if_rounding.push_back({j, c.stepped.value, c.stepped.bound});
    return c.smooth;
  }

  std::span<const double> y_;
  std::span<const double> inner_noise_;
  const Tuning& tuning_;
  bool has_flat_pieces_;
  int side_;
  double input_scale_;
  double step_;
  int rung_ = 0;
  bool jumps_ = false;
  bool is_rough_ = false;
  Estimate window_;
  std::vector<std::int32_t> slots_;  ///< Only outputs that move get a climber.
  std::vector<Climber> climbers_;
  std::vector<double> seen_;  ///< A sample of the values that outputs have taken.
  double inner_eps_ = 0;
};

}  // namespace

Later<std::vector<Slopes>> Differencer::start_glance(std::span<const Direction> directions) const {
  const bool one_at_a_time = subject.size() > 16 * chunk_elements;  // A point is as large as an input.
  Tensors ends;
  std::vector<Point> points;
  for (const Direction& direction : directions) {
    for (const double step : {tuning.glance_step, -tuning.glance_step}) {
      points.push_back(point_along(subject, direction, step));
      if (one_at_a_time) ends.push_back(std::move(subject.forward(std::exchange(points, {}))[0]));
    }
  }
  if (points.empty()) return [this, ends = std::move(ends)] { return slopes_between(ends); };
  return [this, later = subject.start_forward(std::move(points))] { return slopes_between(later()); };
}

std::vector<Slopes> Differencer::slopes_between(const Tensors& ends) const {
  std::vector<Slopes> results;
  for (std::size_t k = 0; k < ends.size(); k += 2) {
    Slopes slopes = central_slopes(ends[k], ends[k + 1], subject.y, tuning, tuning.glance_step);
    slopes.is_rough = looks_for_kinks && bends(ends[k], ends[k + 1], subject.y, tuning);
    results.push_back(std::move(slopes));
  }
  return results;
}

Slopes Differencer::look(const Direction& direction, double step) const {
  const Tensors ends =
      subject.forward({point_along(subject, direction, step), point_along(subject, direction, -step)});
  return central_slopes(ends[0], ends[1], subject.y, tuning, step);
}

Slopes Differencer::second_look(const Direction& direction, double step) const {
  Slopes slopes = look(direction, step);
  const Slopes coarse = look(direction, 2 * step);
  slopes.value =
      zip(slopes.value, coarse.value, [](double near, double far) { return near + (near - far) / 3; });
  slopes.bound = zip(slopes.bound, coarse.bound, [](double near, double far) { return std::max(near, far); });
  return slopes;
}

double Differencer::input_scale(const Direction& direction) const {
  double largest = model::smallest_input_scale;
  for (const Move& move : direction) {
    const std::span<const double> x = subject.input(move.place).floats();
    for (Index k = 0; k < move.elements.size() && largest < 1; ++k)
      largest = std::max(largest, std::abs(x[move.elements[k]]));
  }
  return std::min(largest, 1.0);
}

double Differencer::finest_step(const Direction& direction) const {
  const double least = std::ldexp(tuning.eps, tuning.ladder_bits + std::ilogb(input_scale(direction)));
  double step = coarsest_step / model::shortest_ladder;
  while (step / rung_ratio >= least) step /= rung_ratio;
  return step;
}

Slopes Differencer::climb(const Direction& direction, int side, const Tensor* weights,
                          std::vector<Estimate>* windows) {
  return climb(direction, side, finest_step(direction), rungs(direction), weights, windows);
}

int Differencer::rungs(const Direction& direction) const {
  return (std::ilogb(coarsest_step) - std::ilogb(finest_step(direction))) / 2 + 1;
}

Slopes Differencer::climb(const Direction& direction, int side, double finest, int rungs,
                          const Tensor* weights, std::vector<Estimate>* windows) {
  const auto batch = static_cast<int>(std::clamp<Index>(16 * chunk_elements / subject.size(), 1, rungs));
  Ladder ladder(*this, side, finest, input_scale(direction));
  for (int first = 0; first < rungs; first += batch) {
    std::vector<Point> points;
    for (int rung = first; rung < std::min(first + batch, rungs); ++rung) {
      if (side >= 0) points.push_back(point_along(subject, direction, std::ldexp(finest, 2 * rung)));
      if (side <= 0) points.push_back(point_along(subject, direction, -std::ldexp(finest, 2 * rung)));
    }
    const Tensors ends = subject.forward(std::move(points));
    const std::size_t stride = side == 0 ? 2 : 1;
    for (std::size_t k = 0; k < ends.size(); k += stride)
      ladder.feed(ends[k], ends[k + stride - 1], weights, windows);
  }
  return ladder.finish(quantum_, inner_eps_);
}

std::vector<Estimate> Differencer::windows(const Direction& direction, const Tensor& weights) {
  std::vector<Estimate> seen;
  climb(direction, 0, &weights, &seen);
  return seen;
}

}  // namespace gradcheck
