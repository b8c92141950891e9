#include "checkers/values/kinks/singularity.h"

#include "checkers/function/mishap.h"

namespace gradcheck {
namespace {

Direction through_all_but(const Subject& subject, const std::vector<Term>& held, std::uint64_t seed) {
  Direction direction;
  for (int place = 0; place < subject.places(); ++place) {
    const std::span<const double> x = subject.input(place).floats();
    std::vector<bool> stays(x.size());
    for (const Term& term : held) {
      if (term.tensor == place) stays[term.index] = true;
    }
    const Elements free =
        Elements(std::ssize(x)).where([&](Index i) { return std::isfinite(x[i]) && !stays[i]; });
    if (free.size() > 0)
      direction.push_back({place, free, random_bits(seed, place), model::ladder_bits(subject.precision())});
  }
  return direction;
}

/// The gradients a short way off, on either side.
std::vector<Claims> gradients_beside(const Subject& subject, const std::vector<Term>& held,
                                     const Tensor& weights, std::uint64_t seed) {
  const Direction direction = through_all_but(subject, held, seed);
  const double h = model::singular_long_step(subject.precision());
  return subject.gradients_near({point_along(subject, direction, h), point_along(subject, direction, -h)},
                                weights);
}

bool is_finite_throughout(const Tensor& tensor) {
  return !tensor.is_float() || magnitudes_of(tensor.floats()).all_finite;
}

/// Empty if the finding stands.
std::string excuse_for(const Finding& finding, const Subject& subject, std::uint64_t seed) {
  const bool throws = finding.kind == FindingKind::gradient_throws;
  // An output that has overflowed takes no part in dy, but zero times its slope is NaN.
  const bool overflows = std::ranges::all_of(subject.x, is_finite_throughout) && !subject.y_sizes.all_finite;
  if (finding.kind == FindingKind::non_finite_gradient && overflows)
    return "the gradient is not finite, but neither is the forward pass; choose inputs inside the op's "
           "domain "
           "and the dtype's range";
  if (!throws) return "";
  const auto is_nan = [](double v) { return std::isnan(v); };
  const bool has_infinite_input =
      !std::ranges::all_of(subject.wrt, [&](int input) { return is_finite_throughout(subject.x[input]); });
  if (overflows || has_infinite_input || std::ranges::any_of(subject.y.floats(), is_nan))
    return "the backward pass throws where the inputs or outputs are not finite; choose inputs inside the "
           "op's domain and the dtype's range";
  if (finding.order > 1 || finding.mistake == Mistake::circumstance || !is_singular(subject, seed)) return "";
  return std::ranges::all_of(gradients_beside(subject, {}, subject.random_weights(seed), seed),
                             &Claims::empty)
             ? ""
             : "the backward pass throws at a point where the op has no derivative; move the inputs off it";
}

}  // namespace

bool is_singular(const Subject& subject, std::uint64_t seed) {
  const DType precision = subject.precision();
  if (precision > DType::float32) return false;
  const double longer = model::singular_long_step(precision);
  const double shorter = model::singular_short_step(precision);
  std::vector<Point> points;
  for (int round = 0; round < model::singular_directions; ++round) {
    const Direction direction = through_all_but(subject, {}, random_bits(seed, round));
    for (const double h : {longer, shorter, -longer, -shorter})
      points.push_back(point_along(subject, direction, h));
  }
  const Tensors ys = subject.forward(std::move(points));
  const double noise = model::clear_move * std::max(epsilon(precision), subject.rounding.accuracy) *
                       std::max(subject.y_sizes.largest, subject.natural_scale);
  const double steep = std::pow(shorter / longer, model::singular_power);
  for (std::size_t k = 0; k < ys.size(); k += 2) {
    // By the largest moves, since in one output the longer step's may cancel.
    std::array<double, 2> moves{};
    for (Index j = 0; j < subject.y.size(); ++j) {
      const double far = std::abs(ys[k].floats()[j] - subject.y.floats()[j]);
      const double near = std::abs(ys[k + 1].floats()[j] - subject.y.floats()[j]);
      if (std::isfinite(far + near)) moves = {std::max(moves[0], far), std::max(moves[1], near)};
    }
    if (moves[1] > noise && moves[1] > steep * moves[0]) return true;
  }
  return false;
}

bool stems_from_a_singularity(const Subject& subject, const std::vector<Term>& entries, const Tensor& weights,
                              double claim, double gap, std::uint64_t seed) {
  const auto is_the_same = [&](const Claims& nearby) {
    if (nearby.empty()) return true;
    double sum = 0;
    for (const Term& term : entries) sum += term.sign * nearby[term.tensor].at(term.index);
    return std::isfinite(claim) ? std::abs(sum - claim) < gap / model::conviction_margin
                                : !std::isfinite(sum);
  };
  return !std::ranges::all_of(gradients_beside(subject, entries, weights, seed), is_the_same) &&
         is_singular(subject, seed);
}

void excuse_undefined_point(const Subject& subject, Assessment& result, std::uint64_t seed) {
  std::erase_if(result.findings, [&](const Finding& finding) {
    std::string excuse;
    // After a mishap, the finding stands.
    attempt([&] {
      excuse = excuse_for(finding, subject, seed);
      return Assessment();
    });
    if (!excuse.empty()) result.doubt = excuse;
    return !excuse.empty();
  });
}

}  // namespace gradcheck
