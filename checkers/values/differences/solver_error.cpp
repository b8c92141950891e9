#include "checkers/values/differences/solver_error.h"

#include <numeric>

namespace gradcheck {
namespace {

/// What a line moves. If that is one element or all the others, it is that element's slope that is watched.
enum class Moving { others, alone, all };

/// The weighted outputs along a line.
class Scan {
 public:
  Scan(const Subject& subject, const Trial& trial, Moving moving, const Term& element, std::uint64_t seed)
      : subject_(subject), trial_(trial) {
    for (int place = 0; place < subject.places(); ++place) {
      const Elements free = Elements(subject.input(place).size()).where([&](Index i) {
        return moving == Moving::all ||
               (element.tensor == place && element.index == i) == (moving == Moving::alone);
      });
      direction_.push_back({place, free, random_bits(seed, place), model::ladder_bits(DType::float64)});
    }
    watched_ = moving == Moving::all
                   ? direction_
                   : Direction{{element.tensor, Elements(std::vector{element.index}), 0, 0, {1}}};
  }

  /// The size of a jump within `reach` that stays as it is under a closer look, unlike a kink. 0 for none.
  double find_jump(double reach) {
    centre_ = 0;
    step_ = 2 * reach / model::scan_points;
    double jump = 0;
    for (int zoom = 0; zoom < model::scan_zooms; ++zoom) {
      const bool is_last = zoom + 1 == model::scan_zooms;
      const double coarser = std::exchange(jump, roughest(is_last));
      if (!(jump > model::clear_move * epsilon(DType::float64) * subject_.y_sizes.largest)) return 0;
      if (is_last && jump < coarser / 2) return 0;
      step_ *= static_cast<double>(order + 2) / model::scan_points;
    }
    return jump;
  }

  /// The claimed slope less the measured one, just beside the jump, and the size of the claim's terms.
  [[nodiscard]] std::pair<double, double> mismatch_beside(int side) const {
    const double at = centre_ + side * model::scan_points * step_;
    const Claims claims = subject_.gradients_near({point_along(subject_, direction_, at)}, trial_.weights)[0];
    if (claims.empty()) return {std::nan(""), 0};
    const Point beside = point_along(subject_, direction_, at);
    Subject moved = subject_;
    moved.x = edited(moved.x, beside);
    std::vector<Point> ends;
    for (const double h : {step_, -step_})
      std::ranges::move(point_along(moved, watched_, h), std::back_inserter(ends.emplace_back(beside)));
    const std::vector<double> values = weighted(std::move(ends));
    const Projection claimed = project(moved, claims, watched_, 1);
    return {claimed.sum - (values[0] - values[1]) / (2 * step_), std::sqrt(claimed.squares)};
  }

 private:
  /// Differences of this order leave nothing of a smooth curve, and a jump times the middle binomial.
  static constexpr int order = 8;
  static constexpr double middle_binomial = 35;

  [[nodiscard]] std::vector<double> weighted(std::vector<Point> points) const {
    std::vector<double> values;
    for (const Tensor& y : subject_.forward(std::move(points)))
      values.push_back(
          std::inner_product(y.floats().begin(), y.floats().end(), trial_.weights.floats().begin(), 0.0));
    return values;
  }

  /// Moves the centre to the roughest place around it.
  double roughest(bool is_last) {
    std::vector<double> steps(model::scan_points);
    for (int k = 0; k < model::scan_points; ++k) steps[k] = centre_ + (k - model::scan_points / 2.0) * step_;
    std::vector<Point> points;
    points.reserve(steps.size());
    for (const double h : steps) points.push_back(point_along(subject_, direction_, h));
    std::vector<double> values = weighted(std::move(points));
    for (int round = 0; round < order; ++round)
      std::adjacent_difference(values.begin(), values.end(), values.begin());
    const auto size = [](double v) { return std::isfinite(v) ? std::abs(v) : 0; };
    const auto worst = std::ranges::max_element(values.begin() + order, values.end(), {}, size);
    centre_ = steps[worst - values.begin() - order / 2];
    const double height = size(*worst);
    // Rounding is rough everywhere.
    const auto rough = std::count_if(values.begin() + order, values.end(),
                                     [&](double v) { return size(v) > height / middle_binomial; });
    return is_last && rough > order ? 0 : height / middle_binomial;
  }

  const Subject& subject_;
  const Trial& trial_;
  Direction direction_;
  Direction watched_;
  double centre_ = 0;
  double step_ = 0;
};

}  // namespace

std::optional<SolverError> measure_solver_error(const Subject& subject, const Trial& trial,
                                                const Assessment& found, std::uint64_t seed) {
  if (subject.precision() != DType::float64 || subject.size() > model::large_case ||
      !subject.y_sizes.all_finite)
    return std::nullopt;
  double share = 0;
  double gap = 0;
  std::optional<Term> worst;
  for (const Finding& finding : found.findings) {
    if (!finding.entry) return std::nullopt;
    const double largest = magnitudes_of(trial.claims[subject.place_of(finding.input)].stored()).largest;
    const double own = std::abs(finding.entry->got - finding.entry->expected) / largest;
    if (!(own <= model::solver_share)) return std::nullopt;
    if (own <= share) continue;
    share = own;
    gap = own * largest;
    if (finding.witness->entries.size() == 1) worst = finding.witness->entries[0];
  }
  for (int round = 0; round < std::ssize(model::scan_reaches); ++round) {
    const Moving moving = worst ? static_cast<Moving>(round % 3) : Moving::all;
    Scan scan(subject, trial, moving, worst.value_or(Term()), random_bits(seed, round));
    const double jump = scan.find_jump(model::scan_reaches[round]);
    if (jump == 0 || jump > model::most_measured_tolerance * subject.y_sizes.largest) continue;
    const auto [before, size] = scan.mismatch_beside(-1);
    const double after = scan.mismatch_beside(1).first;
    const double mismatch = std::max(std::abs(before), std::abs(after));
    const double change = std::abs(after - before);
    // One more round cannot change a slope by more than the whole gradient, as the edge of a domain does.
    if (moving != Moving::all && change > gap / share) continue;
    const double usual = model::mismatch_over_jump * jump / size;
    const bool explains =
        moving == Moving::all ? share <= usual : gap <= model::rounds_of_a_mismatch * change;
    if (explains && mismatch <= model::rounds_of_a_mismatch * change &&
        jump <= model::jump_over_mismatch * std::max(mismatch, share * size))
      return SolverError{jump / subject.y_sizes.largest, share > 0 ? model::measured_margin * share : usual};
  }
  return std::nullopt;
}

}  // namespace gradcheck
