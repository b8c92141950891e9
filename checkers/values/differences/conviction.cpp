#include "checkers/values/differences/conviction.h"

#include "checkers/values/differences/hidden_rounding.h"
#include "checkers/values/kinks/singularity.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

Slopes allowing_for_rounding(Slopes slopes) {
  if (slopes.if_rounding.empty()) return slopes;
  slopes.value = slopes.value.copy();
  slopes.bound = slopes.bound.copy();
  for (const Slopes::Step& step : slopes.if_rounding) {
    slopes.value.writable_floats()[step.output] = step.value;
    slopes.bound.writable_floats()[step.output] = step.bound;
  }
  return slopes;
}

struct Comparison {
  Tensor weights;
  double got = 0;
  double expected = 0;
  double bound = 0;
  double forgiven = 0;

  [[nodiscard]] double gap() const { return std::max(std::abs(got - expected) - forgiven, 0.0); }
  [[nodiscard]] double allowed() const { return model::conviction_margin * bound; }
  /// How many bounds apart they are. NaN is infinitely far.
  [[nodiscard]] double excess() const {
    if (std::isinf(bound) || gap() == 0) return 0;
    return std::isnan(got) ? std::numeric_limits<double>::infinity() : gap() / bound;
  }
  [[nodiscard]] bool convicts() const { return excess() > model::conviction_margin; }
};

class Hearing {
 public:
  Hearing(Differencer& differencer, const Trial& base, const std::vector<Term>& line, std::uint64_t seed)
      : differencer_(differencer),
        subject_(differencer.subject),
        tuning_(differencer.tuning),
        base_(base),
        line_(line),
        seed_(seed),
        column_(measure_column(differencer, line, seed)),
        cautious_(allowing_for_rounding(column_)),
        sizes_(magnitudes_of(base.claims[line[0].tensor].stored())),
        name_(entry_name(subject_, line[0].tensor, line[0].index)) {
    double weighted = 0;
    for (Index j = 0; j < subject_.y.size(); ++j) {
      if (column_.value.floats()[j] == 0 || !subject_.is_usable(subject_.y.floats()[j])) continue;
      moved_outputs_ = std::max(moved_outputs_, std::abs(subject_.y.floats()[j]));
      weighted = std::max(weighted, std::abs(base.weights.floats()[j] * subject_.y.floats()[j]));
    }
    forgiven_ = std::max(model::forgiven_in_an_entry * tuning_.forgiven * sizes_.largest,
                         tuning_.solver_error * weighted / step());
  }

  Ruling rule(const Tensor& suspicious, Standing standing) {
    const double got = sum_at(base_.claims, line_);
    const Comparison plain = compare(base_.weights, got, column_);
    const bool tight = is_tight(plain);
    if (!std::isfinite(got)) return rule_on_non_finite(plain, tight);
    if (std::optional<Ruling> ruling = rule_on_a_stair(got, suspicious)) return std::move(*ruling);

    std::vector<Comparison> trials{compare(base_.weights, got, cautious_)};
    for (const Tensor& weights : {suspicious, whiten(base_.weights, cautious_, tuning_, 1)}) {
      if (weights && !trials.back().convicts()) trials.push_back(compare_afresh({weights})[0]);
    }
    const Comparison worst = *std::ranges::max_element(trials, {}, &Comparison::excess);
    // Many outputs' bounds together can hide one wrong Jacobian entry that stands out alone.
    const std::optional<std::pair<Index, Comparison>> single =
        suspicious || worst.excess() > model::worth_narrowing ? narrow_to_one_output(worst) : std::nullopt;
    if (worst.convicts() || (single && single->second.convicts())) {
      const Comparison& charge = worst.convicts() ? worst : single->second;
      if (std::optional<Ruling> ruling = rule_among_kinks(charge)) return std::move(*ruling);
      return convict(charge, single);
    }

    if (tight && !plain.convicts()) return {.bound = std::max(plain.bound, plain.gap())};
    if (std::optional<Ruling> ruling = rule_at_kink(got, standing)) return std::move(*ruling);
    if (plain.convicts())
      return {.doubt = fmt::format("the op moves in coarse steps near {}, where the gradient is not that of "
                                   "a flat step; if that is on purpose, use \"numeric\": false",
                                   name_)};
    if (std::isinf(plain.bound))
      return {
          .doubt = fmt::format(
              "the op is not finite, or throws, right next to {}; move it away from the edge of the domain",
              name_)};
    return {.bound = plain.bound};
  }

 private:
  /// The size of an entry that is worth resolving: a typical one, or for a zero gradient that of the outputs.
  [[nodiscard]] double typical() const { return sizes_.mean > 0 ? sizes_.mean : subject_.natural_scale; }

  [[nodiscard]] double step() const {
    return scale_of(subject_.input(line_[0].tensor).floats()[line_[0].index]);
  }

  [[nodiscard]] bool is_tight(const Comparison& comparison) const {
    return comparison.bound <= tuning_.coarsest * std::max(std::abs(comparison.expected), typical());
  }

  /// On a stair of a quantiser, or in a dead zone, the slope is 0 whatever longer steps show.
  [[nodiscard]] std::optional<Ruling> rule_on_a_stair(double got, const Tensor& suspicious) const {
    if (!column_.if_flat) return std::nullopt;
    const Comparison flat = compare(base_.weights, got, *column_.if_flat);
    if (flat.convicts() || !is_tight(flat)) return std::nullopt;
    if (suspicious &&
        compare(suspicious, sum_at(subject_.gradient(suspicious), line_), *column_.if_flat).convicts())
      return std::nullopt;
    return Ruling{.bound = std::max(flat.bound, flat.gap()), .on_a_stair = true};
  }

  /// A backward pass that subtracts numbers near 1, such as 1 - y * y, is accurate only absolutely, and
  /// so is a forward pass that saturates. This is the most that such rounding can come to.
  [[nodiscard]] double cancellation_limit(const Tensor& weights) const {
    const double outputs =
        moved_outputs_ > 0 ? std::min(subject_.natural_scale, std::max(moved_outputs_, subject_.y_sizes.mean))
                           : subject_.natural_scale;
    const double scale = std::max(std::min(sizes_.largest, subject_.natural_scale),
                                  outputs * std::min(1.0, model::saturation_scale / step()));
    // A large argument's own rounding may be left over too, as in the phase of exp(x - logsumexp(x)).
    const double of_argument = std::min(tuning_.eps * step(), tuning_.bias) * sizes_.largest;
    return std::max(model::cancellation_roundings(subject_.precision()) * tuning_.eps * scale,
                    model::conviction_margin * of_argument) *
           magnitudes_of(weights.floats()).largest;
  }

  /// It applies without more evidence where one side has cancelled to nothing.
  [[nodiscard]] double cancellation_floor(const Tensor& weights, double got, double expected) const {
    const auto [less, more] = std::minmax({std::abs(got), std::abs(expected)});
    return model::clear_outlier * less <= more ? cancellation_limit(weights) / model::conviction_margin : 0;
  }

  /// The stairs in which the claim moves along the line, if it has lost digits by cancellation. The second
  /// differences of a smooth claim shrink steadily with the step; those of a staircase level off, or drop
  /// away at once.
  [[nodiscard]] double claim_stair(const Comparison& comparison) const {
    const Direction direction = along_line(differencer_, line_, seed_).first;
    std::vector<Point> points;
    for (int exponent = std::ilogb(model::coarsest_step);
         std::ldexp(1, exponent) > model::stair_roundings * tuning_.eps; exponent -= 2) {
      for (const double side : {1, -1})
        points.push_back(point_along(subject_, direction, std::ldexp(side, exponent)));
    }
    const std::vector<Claims> nearby = subject_.gradients_near(std::move(points), comparison.weights);
    const double limit = cancellation_limit(comparison.weights);
    double stair = 0;
    double coarser = 0;
    for (std::size_t k = 0; k < nearby.size(); k += 2) {
      const double bend =
          std::abs(sum_at(nearby[k], line_) + sum_at(nearby[k + 1], line_) - 2 * comparison.got);
      const bool is_irregular =
          bend < coarser / model::fastest_smooth_decay || bend > coarser / model::slowest_smooth_decay;
      if (is_irregular && coarser <= limit) stair = std::max(stair, coarser);
      coarser = bend;
    }
    return stair;
  }

  [[nodiscard]] Comparison compare(const Tensor& weights, double got, const Slopes& column) const {
    const Estimate estimate = weigh(column, weights);
    const double own_size = std::isfinite(got) ? std::abs(got) : 0;
    // Two ladders and a margin of 2 stand behind a conviction; the random signs of the weights do the rest.
    const double bound = std::min(estimate.worst_case, model::conviction_margin * estimate.likely) +
                         tuning_.bias * (own_size + estimate.size);
    return {weights, got, estimate.value, bound + cancellation_floor(weights, got, estimate.value),
            forgiven_};
  }

  [[nodiscard]] std::vector<Comparison> compare_afresh(const Tensors& weights) const {
    std::vector<Comparison> results;
    for (const Claims& claims : subject_.gradients(weights)) {
      const double got = sum_at(claims, line_);
      // Extreme weights can overflow a backward pass that is right.
      results.push_back(std::isfinite(got) ? compare(weights[results.size()], got, cautious_)
                                           : Comparison{weights[results.size()]});
    }
    return results;
  }

  /// Bisects the support of the weights, which takes backward calls only.
  [[nodiscard]] std::optional<std::pair<Index, Comparison>> narrow_to_one_output(Comparison current) const {
    const Tensor all = current.weights;
    Elements outputs = Elements(all.size()).where([&](Index j) { return all.floats()[j] != 0; });
    if (outputs.size() == 0) return std::nullopt;
    while (outputs.size() > 1) {
      const std::array<Elements, 2> halves = outputs.halves();
      Tensors weights;
      for (const Elements& half : halves) {
        weights.push_back(Tensor::zeros(all.shape()));
        for (Index k = 0; k < half.size(); ++k)
          weights.back().writable_floats()[half[k]] = all.floats()[half[k]];
      }
      const std::vector<Comparison> parts = compare_afresh(weights);
      const std::size_t worse = parts[1].excess() > parts[0].excess() ? 1 : 0;
      outputs = halves[worse];
      current = parts[worse];
    }
    return std::pair{outputs[0], current};
  }

  /// The claim's own rounding noise, from nudging every input by a few roundings. Noise takes many
  /// values; a branch in the backward pass, which is not noise, takes two or three.
  [[nodiscard]] double noise_from_inputs(const Comparison& comparison) const {
    const int samples =
        subject_.size() > model::large_case ? model::claim_samples_if_large : model::claim_samples;
    std::vector<Point> points;
    for (int sample = 0; sample < samples; ++sample) {
      Point& point = points.emplace_back();
      for (const int input : subject_.wrt)
        point.push_back({input,
                         {},
                         disturbed(subject_.x[input], model::claim_nudge * tuning_.eps,
                                   random_bits(seed_ + input, sample))});
    }
    std::vector<double> claims;
    for (const Claims& nearby : subject_.gradients_near(std::move(points), comparison.weights)) {
      if (std::isfinite(sum_at(nearby, line_))) claims.push_back(sum_at(nearby, line_));
    }
    std::sort(claims.begin(), claims.end());
    // An entry that is what is left of far larger ones takes few values too, a rounding of those apart.
    const double rounding_of_largest = model::cancelled_roundings * tuning_.eps * sizes_.largest *
                                       magnitudes_of(comparison.weights.floats()).largest;
    if (!claims.empty() && comparison.gap() <= rounding_of_largest) return claims.back() - claims.front();
    std::vector<double> gaps{0};
    for (std::size_t k = 1; k < claims.size(); ++k) gaps.push_back(claims[k] - claims[k - 1]);
    std::sort(gaps.begin(), gaps.end());
    return gaps[gaps.size() / 2] * static_cast<double>(claims.size());
  }

  /// Terms that cancel leave only two or three values. But no branch depends on dy, so under a nudge of that
  /// alone every change is noise.
  [[nodiscard]] double noise_from_dy(const Comparison& comparison) const {
    if (subject_.precision() == DType::float64 && comparison.expected != 0 && comparison.got != 0) return 0;
    Tensors nudged;
    for (int sample = 0; sample < model::claim_samples; ++sample)
      nudged.push_back(
          disturbed(comparison.weights, model::claim_nudge * tuning_.eps, random_bits(seed_, sample)));
    double noise = 0;
    for (const Claims& claims : subject_.gradients(nudged))
      noise = std::fmax(noise, std::abs(sum_at(claims, line_) - comparison.got));
    return noise;
  }

  /// A dead zone may be so short that it looks like a stair of float32. But the shortest steps then confirm
  /// the claim both here and outside it, where it is what the long ones show.
  [[nodiscard]] bool is_in_a_short_piece(const Comparison& comparison) const {
    const auto [direction, distance] = along_line(differencer_, line_, seed_);
    const double h = model::short_piece_step;
    const auto confirms = [&, &direction = direction, distance = distance](double at, double claim) {
      const Tensors ends = subject_.forward(
          {point_along(subject_, direction, at + h), point_along(subject_, direction, at - h)});
      const Slopes change{zip(ends[0], ends[1], std::minus()), Tensor::zeros(subject_.y.shape())};
      const double slope = weigh(change, comparison.weights).value / (2 * h * distance);
      return model::clear_outlier * std::abs(slope - claim) < comparison.gap();
    };
    if (subject_.precision() != DType::float64 || !confirms(0, comparison.got)) return false;
    const Point outside = point_along(subject_, direction, model::long_step);
    const double claim = sum_at(subject_.gradients_near({outside}, comparison.weights)[0], line_);
    return model::conviction_margin * std::abs(claim - comparison.got) > comparison.gap() &&
           confirms(model::long_step, claim);
  }

  /// Whether steps of some other size confirm the claim, as for a solver that stops at a tolerance.
  [[nodiscard]] bool is_right_at_another_scale(const Comparison& comparison) const {
    const auto line = along_line(differencer_, line_, seed_);
    return std::ranges::any_of(
        differencer_.windows(line.first, comparison.weights), [&](const Estimate& window) {
          const double bound = window.worst_case / line.second + tuning_.bias * std::abs(comparison.got);
          return std::abs(window.value / line.second - comparison.got) <= bound &&
                 model::other_scale_sharpness * bound < comparison.gap() &&
                 bound < model::other_scale_share * std::abs(comparison.got);
        });
  }

  /// A small element may be added to large ones inside the op, as in a norm, and short steps are then lost
  /// there. With the rounding of the other elements allowed for, a ladder prefers its longer steps.
  [[nodiscard]] std::optional<Comparison> with_longer_steps(const Comparison& comparison) const {
    Differencer cautious(subject_);
    cautious.tuning = tuning_;
    cautious.inner_noise = Tensor::zeros(subject_.y.shape());
    for (int sample = 0; sample < model::claim_samples_if_large; ++sample) {
      Point point;
      for (int place = 0; place < subject_.places(); ++place) {
        const Tensor& x = subject_.input(place);
        Tensor nudged = disturbed(x, model::claim_nudge * tuning_.eps, random_bits(~seed_ + place, sample));
        for (const Term& term : line_) {
          if (term.tensor == place) nudged.writable_floats()[term.index] = x.floats()[term.index];
        }
        point.push_back({subject_.wrt[place], {}, nudged});
      }
      const Tensor moves = zip(subject_.forward({point})[0], subject_.y, std::minus());
      cautious.inner_noise = zip(cautious.inner_noise, moves, [](double noise, double move) {
        return std::isfinite(move) ? std::max(noise, std::abs(move) / model::noise_margin) : noise;
      });
    }
    const Comparison second =
        compare(comparison.weights, comparison.got, measure_column(cautious, line_, seed_));
    return !second.convicts() && model::integral_sharpness * second.gap() < comparison.gap()
               ? std::optional(second)
               : std::nullopt;
  }

  /// Just before a tail cancels to nothing, both passes stand on their last stair, and the claim
  /// vanishes a little further on.
  [[nodiscard]] bool is_last_stair(const Comparison& comparison) const {
    if (std::abs(comparison.got) + std::abs(comparison.expected) > cancellation_limit(comparison.weights))
      return false;
    const Direction direction = along_line(differencer_, line_, seed_).first;
    const auto claims = subject_.gradients_near({point_along(subject_, direction, model::coarsest_step),
                                                 point_along(subject_, direction, -model::coarsest_step)},
                                                comparison.weights);
    return (sum_at(claims[0], line_) == 0) != (sum_at(claims[1], line_) == 0);
  }

  [[nodiscard]] Ruling convict(const Comparison& comparison,
                               const std::optional<std::pair<Index, Comparison>>& single) const {
    const double beyond = comparison.gap() - comparison.allowed();
    if (beyond <=
            model::claim_noise_margin * std::max(noise_from_inputs(comparison), noise_from_dy(comparison)) ||
        (beyond <= cancellation_limit(comparison.weights) &&
         beyond <= model::claim_stair_margin * claim_stair(comparison))) {
      return {.bound = comparison.gap() / magnitudes_of(comparison.weights.floats()).largest};
    }
    if (comparison.got == 0 && is_in_a_short_piece(comparison)) {
      differencer_.has_flat_pieces = true;
      return {.on_a_stair = true};
    }
    if (const std::optional<HiddenRounding> hidden = find_hidden_rounding(
            differencer_, line_, comparison.weights, comparison.got, comparison.gap(), seed_)) {
      if (hidden->is_doubtful) {
        return {
            .doubt = fmt::format(
                R"(long steps confirm the gradient at {}, and short ones do not, as in a long float32 sum; check it in a wider dtype, or state the spec's "accuracy")",
                name_)};
      }
      return {.bound = hidden->bound / magnitudes_of(comparison.weights.floats()).largest,
              .hidden_noise = hidden->noise};
    }
    if (is_last_stair(comparison))
      return {.bound = comparison.gap() / magnitudes_of(comparison.weights.floats()).largest};
    if (const std::optional<Comparison> second = comparison.gap() < model::solver_share * sizes_.largest
                                                     ? with_longer_steps(comparison)
                                                     : std::nullopt)
      return {.bound = std::max(second->bound, second->gap()) /
                       magnitudes_of(comparison.weights.floats()).largest};
    if (is_right_at_another_scale(comparison)) {
      return {.doubt =
                  fmt::format("the op has different slopes at different scales near {}, and the gradient is "
                              "right for one of them; tighten any solver tolerance inside it, or state it as "
                              "the spec's \"accuracy\"",
                              name_)};
    }
    Finding finding = wrong_entry(subject_, line_, comparison.weights, comparison.got, comparison.expected,
                                  comparison.allowed() + forgiven_);
    finding.source = "finite differences";
    if (single && single->second.convicts() && line_.size() == 1) {
      const Term output = subject_.output_entry(single->first);
      const double weight = single->second.weights.floats()[single->first];
      finding.output = output.tensor;
      finding.jacobian = Mismatch{subject_.outputs[output.tensor].shape().coordinates(output.index),
                                  single->second.got / weight + 0.0, single->second.expected / weight + 0.0,
                                  single->second.allowed() / std::abs(weight)};
    }
    return {std::move(finding)};
  }

  struct Hull {
    double low = 0;
    double high = 0;
    double bound = 0;
    bool both_sides = true;  ///< Continuous, and defined on both sides.
  };

  /// The range between the one-sided slopes, output by output, if those are known well.
  [[nodiscard]] std::optional<Hull> one_sided_hull(const Tensor& weights) const {
    const Slopes right = measure_column(differencer_, line_, seed_, 1);
    const Slopes left = measure_column(differencer_, line_, seed_, -1);
    Hull hull{.both_sides = !right.jumps && !left.jumps};
    for (Index j = 0; j < subject_.y.size(); ++j) {
      const double weight = weights.floats()[j];
      if (weight == 0) continue;
      const Slopes& a = std::isinf(right.bound.floats()[j]) ? left : right;
      const Slopes& b = std::isinf(left.bound.floats()[j]) ? right : left;
      hull.both_sides = hull.both_sides && &a != &b;
      const std::array<double, 2> slopes{weight * a.value.floats()[j], weight * b.value.floats()[j]};
      hull.low += std::ranges::min(slopes);
      hull.high += std::ranges::max(slopes);
      hull.bound += std::abs(weight) * (a.bound.floats()[j] + b.bound.floats()[j]) +
                    tuning_.bias * (std::abs(slopes[0]) + std::abs(slopes[1]));
    }
    const double size = std::max({std::abs(hull.low), std::abs(hull.high), typical()});
    return hull.bound <= tuning_.coarsest * size ? std::optional(hull) : std::nullopt;
  }

  [[nodiscard]] Finding invalid_subgradient(double got, const Hull& hull) const {
    Finding finding = wrong_entry(subject_, line_, base_.weights, got, (hull.low + hull.high) / 2,
                                  (hull.high - hull.low) / 2 + model::conviction_margin * hull.bound);
    finding.source = "one-sided finite differences";
    if (line_.size() == 1)
      finding.blame(Mistake::invalid_subgradient,
                    fmt::format("not a valid subgradient: at this kink it must lie between {:.6g} and {:.6g}",
                                hull.low, hull.high));
    return finding;
  }

  [[nodiscard]] std::optional<Ruling> rule_at_kink(double got, Standing standing) const {
    const std::optional<Hull> hull = one_sided_hull(base_.weights);
    if (!hull) return std::nullopt;
    const double slack =
        model::conviction_margin * hull->bound + cancellation_floor(base_.weights, got, 0) + forgiven_;
    if (got >= hull->low - slack && got <= hull->high + slack)
      return Ruling{.bound = hull->bound, .at_kink = !hull->both_sides || hull->high - hull->low > 2 * slack};
    if (standing == Standing::outside && hull->both_sides) return Ruling{invalid_subgradient(got, *hull)};
    return Ruling{.doubt = fmt::format("{} is at a kink, a jump or the edge of the domain, and its gradient "
                                       "is not between the one-sided slopes; move it off that point",
                                       name_)};
  }

  /// At a tie in a long sort, central differences take the kink for noise, and prefer steps that pass many
  /// neighbours. The one-sided slopes are sharp there.
  [[nodiscard]] std::optional<Ruling> rule_among_kinks(const Comparison& charge) const {
    if (charge.bound <= tuning_.fine_enough * charge.gap()) return std::nullopt;
    const std::optional<Hull> hull = one_sided_hull(charge.weights);
    if (!hull || !hull->both_sides) return std::nullopt;
    const double slack = model::conviction_margin * hull->bound;
    if (model::other_scale_sharpness * slack > std::min(charge.gap(), hull->high - hull->low) ||
        charge.got < hull->low - slack || charge.got > hull->high + slack)
      return std::nullopt;
    return Ruling{.bound = hull->bound / magnitudes_of(charge.weights.floats()).largest, .at_kink = true};
  }

  [[nodiscard]] Ruling rule_on_non_finite(const Comparison& plain, bool tight) const {
    if (subject_.y_sizes.all_finite && tight &&
        std::abs(plain.expected) < largest_finite(subject_.precision()) / model::gradient_headroom) {
      Finding finding =
          wrong_entry(subject_, line_, base_.weights, plain.got, plain.expected, plain.allowed());
      finding.source = "finite differences";
      return {std::move(finding)};
    }
    const std::optional<Hull> hull =
        subject_.y_sizes.all_finite && !tight ? one_sided_hull(base_.weights) : std::nullopt;
    if (hull && hull->both_sides) return {invalid_subgradient(plain.got, *hull)};
    return {.doubt = fmt::format("the gradient at {} is {}, and differences find no finite slope there "
                                 "either; move it away from the singularity or overflow",
                                 name_, plain.got)};
  }

  Differencer& differencer_;
  const Subject& subject_;
  const Tuning& tuning_;
  const Trial& base_;
  const std::vector<Term>& line_;
  std::uint64_t seed_;
  Slopes column_;
  Slopes cautious_;
  Magnitudes sizes_;
  std::string name_;
  double moved_outputs_ = 0;  ///< The largest output that the line moves.
  double forgiven_ = 0;
};

}  // namespace

Ruling judge(Differencer& differencer, const Trial& base, const std::vector<Term>& line,
             const Tensor& suspicious, Standing standing, std::uint64_t seed) {
  Ruling ruling = Hearing(differencer, base, line, seed).rule(suspicious, standing);
  if (!ruling.finding) return ruling;
  const Mismatch& entry = *ruling.finding->entry;
  if (!stems_from_a_singularity(differencer.subject, line, ruling.finding->witness->weights, entry.got,
                                std::abs(entry.got - entry.expected), seed))
    return ruling;
  return {.doubt = fmt::format("the op has no derivative at these inputs, and the gradient at {} is {:.6g}; "
                               "move them off that point",
                               entry_name(differencer.subject, line[0].tensor, line[0].index), entry.got)};
}

}  // namespace gradcheck
