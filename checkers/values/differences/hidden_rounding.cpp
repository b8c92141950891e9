#include "checkers/values/differences/hidden_rounding.h"

#include <numeric>

#include "checkers/values/kinks/neighbourhood.h"

namespace gradcheck {

namespace {

/// Whether the middle one of nine evenly spaced claims is off the curve of the others, as inside a branch for
/// small arguments. It adds too little to their integral to spoil it.
bool stands_out(const std::vector<double>& claims, double gap) {
  constexpr std::array<double, 9> even{1, -8, 28, -56, 70, -56, 28, -8, 1};
  constexpr std::array<double, 9> odd{-1, 6, -14, 14, 0, -14, 14, -6, 1};
  const auto residual = [&](const std::array<double, 9>& weights) {
    return std::abs(std::inner_product(weights.begin(), weights.end(), claims.begin(), 0.0)) / even[4];
  };
  // A steep tail strays from a polynomial too, but on one side only.
  return model::integral_sharpness * residual(even) > gap &&
         model::clear_outlier * residual(odd) < residual(even);
}

}  // namespace

std::optional<HiddenRounding> find_hidden_rounding(const Differencer& differencer,
                                                   const std::vector<Term>& line, const Tensor& weights,
                                                   double got, double gap, std::uint64_t seed) {
  const Subject& subject = differencer.subject;
  const std::pair<Direction, double> along = along_line(differencer, line, seed);
  const auto claims_at = [&](const std::vector<double>& steps) {
    std::vector<Point> points;
    points.reserve(steps.size());
    for (const double h : steps) points.push_back(point_along(subject, along.first, h));
    std::vector<double> claims;
    for (const Claims& nearby : subject.gradients_near(std::move(points), weights))
      claims.push_back(sum_at(nearby, line));
    return claims;
  };
  // A claim that is wrong at this point alone would add nothing to an integral.
  const double finest = differencer.finest_step(along.first);
  const std::vector<double> beside = claims_at({-finest, finest});
  if (got == 0 || !(model::integral_sharpness * std::abs((beside[0] + beside[1]) / 2 - got) <= gap))
    return std::nullopt;

  // Boole's rule, twice over, and how far it is from Simpson's.
  constexpr std::array<double, 9> shares{7, 32, 12, 32, 14, 32, 12, 32, 7};
  constexpr std::array<double, 9> corrections{-0.5, 2, -3, 2, -1, 2, -3, 2, -0.5};
  const double rounding = model::hidden_roundings * epsilon(DType::float32);
  // The rounding of a running sum grows with its length, which nothing here tells.
  const bool may_be_a_long_sum = subject.precision() == DType::float32;
  int confirmations = 0;
  for (int rung = model::integral_rungs; rung-- > 0;) {
    const double h = model::coarsest_step / std::pow(model::rung_ratio, rung);
    const Tensors ends =
        subject.forward({point_along(subject, along.first, h), point_along(subject, along.first, -h)});
    double change = 0;
    double squares = 0;
    for (Index j = 0; j < weights.size(); ++j) {
      const double weight = weights.floats()[j];
      if (weight == 0 || ends[0].floats()[j] == ends[1].floats()[j]) continue;
      change += weight * (ends[0].floats()[j] - ends[1].floats()[j]);
      squares += std::pow(weight * std::max(along.second, std::abs(subject.y.floats()[j])), 2);
    }
    const double length = 2 * h * along.second;
    const double noise = rounding * std::sqrt(squares);
    // Most wrong claims miss by more than their own curvature could make up for.
    const std::vector<double> at_ends = claims_at({-h, h});
    const double room = noise + length * std::abs(at_ends[0] + at_ends[1] - 2 * got);
    if (!(std::abs(got * length - change) <= room) && squares > 0) {
      if (!may_be_a_long_sum) break;
      if (!(std::abs(got * length - change) <= room + length * gap / model::integral_sharpness)) continue;
    }
    std::vector<double> steps(shares.size());
    for (std::size_t k = 0; k < steps.size(); ++k) steps[k] = h * (static_cast<double>(k) / 4 - 1);
    const std::vector<double> claims = claims_at(steps);
    if (stands_out(claims, gap)) break;
    const double integral =
        length * std::inner_product(shares.begin(), shares.end(), claims.begin(), 0.0) / 180;
    const double miss = std::abs(integral - change);
    // Near the noise, a wrong claim could meet the change by chance.
    const double expected_miss = std::abs(integral) * std::min(gap / std::abs(got), 1.0);
    if (miss <= noise &&
        model::integral_sharpness * std::max(miss, noise / model::hidden_roundings) <= expected_miss)
      return HiddenRounding{epsilon(DType::float32) * along.second, noise / length};

    if (may_be_a_long_sum && model::integral_sharpness * miss <= expected_miss &&
        miss <= model::solver_share * std::abs(integral))
      confirmations += rung == 0 ? 2 : 1;

    // A change too small for the stairs of float32 may stand clear of float64's. It lies far out in a tail,
    // which is too steep for the rule to be exact.
    if (subject.precision() != DType::float64 || std::abs(integral) > model::integral_sharpness * noise)
      continue;
    const double fine_noise = noise * epsilon(DType::float64) / epsilon(DType::float32);
    const double rule_error =
        length * std::abs(std::inner_product(corrections.begin(), corrections.end(), claims.begin(), 0.0)) /
        180;
    if (miss <= fine_noise + rule_error &&
        model::integral_sharpness * std::max(miss, fine_noise / model::hidden_roundings) <= expected_miss)
      return HiddenRounding{epsilon(DType::float64) * along.second, std::max(gap, fine_noise / length)};
  }
  return confirmations > 1 ? std::optional(HiddenRounding{0, 0, true}) : std::nullopt;
}

}  // namespace gradcheck
