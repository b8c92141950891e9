#include "checkers/step/lines.h"

#include <algorithm>
#include <cmath>

namespace gradcheck::step {
namespace {

bool is_random(Direction direction) { return direction <= Direction::other_random; }

/// A parameter that starts at zero, as a bias does, still needs a size to move by.
std::vector<double> units_of(const std::vector<Part>& parts) {
  std::vector<double> units(parts.size());
  std::ranges::transform(parts, units.begin(), &Part::unit);
  std::vector<double> positive;
  std::ranges::copy_if(units, std::back_inserter(positive), [](double unit) { return unit > 0; });
  std::ranges::sort(positive);
  const double typical = positive.empty() ? 1 : positive[(positive.size() - 1) / 2];
  for (double& unit : units) unit = unit > 0 ? std::max(unit, typical / 256) : typical;
  return units;
}

}  // namespace

Line Line::times(double factor) const {
  Line longer = *this;
  for (Move& move : longer.moves) move.length *= factor;
  return longer;
}

Line Line::only(const Parts& parts) const {
  Line fewer{direction};
  std::ranges::copy_if(moves, std::back_inserter(fewer.moves),
                       [&](const Move& move) { return std::ranges::binary_search(parts, move.part); });
  return fewer;
}

Parts Line::parts() const {
  Parts moved(moves.size());
  std::ranges::transform(moves, moved.begin(), &Move::part);
  return moved;
}

Point::Point(Step& surveyed, Survey sums)
    : step(&surveyed), survey(std::move(sums)), units_(units_of(surveyed.parts)) {
  for (std::size_t part = 0; part < units_.size(); ++part) {
    largest_sensitivity = std::max(largest_sensitivity, sensitivity(part));
    scale_ = std::hypot(scale_, sensitivity(part));
  }
  scale_ = std::max(scale_, std::abs(survey.loss));
  noise_ = model::loss_roundings * epsilon(DType::float64) * scale_;
  if (!step->is_wide) noise_ = epsilon(step->precision) * scale_;
  if (step->precision == DType::float64 || (step->is_wide && survey.loss_blur <= noise_)) return;
  noise_ = std::max(noise_, survey.loss_blur);
  gait_ = &model::coarse_gait;
}

void Point::coarsen() {
  noise_ = std::max(noise_, epsilon(DType::float32) * scale_);
  gait_ = &model::coarse_gait;
}

double Point::most(std::size_t part, double Sums::*member) const {
  return std::ranges::max(survey.copies[part], {}, member).*member;
}

double Point::sensitivity(std::size_t part) const { return units_[part] * most(part, &Sums::norm); }

bool Point::is_faint(std::size_t part) const {
  return sensitivity(part) <= model::faint_share * largest_sensitivity ||
         most(part, &Sums::norm) <= model::faint_blurs * most(part, &Sums::blur);
}

double Point::slack() const {
  return step->precision == DType::float64 ? model::wide_slack : model::narrow_slack;
}

double Point::weight(Direction direction, const Move& move) const {
  if (direction == Direction::largest) return move.length * most(move.part, &Sums::largest);
  const double entries = is_random(direction) ? 1 : step->parts[move.part].size;
  return move.length * most(move.part, &Sums::norm) * std::sqrt(entries);
}

Line Point::line(Direction direction, const Parts& parts, double stretch) const {
  const double least = is_coarse() ? model::least_move_roundings * epsilon(step->precision) : 0;
  const double longest = std::max(least, gait_->longest_move * stretch);
  Line made{direction};
  for (const std::size_t part : parts) {
    const double whole = weight(direction, {part, units_[part]});
    const double wanted = whole > 0 ? gait_->signal * stretch * noise_ / whole : longest;
    made.moves.push_back({part, units_[part] * std::clamp(wanted, least, longest)});
  }
  return made;
}

std::vector<Move> Point::shift_to_nearby() const {
  std::vector<Move> shift(units_.size());
  for (std::size_t part = 0; part < units_.size(); ++part) shift[part] = {part, units_[part] * gait_->nearby};
  return shift;
}

double Point::claim(const Line& line) const {
  double sum = 0;
  for (const Move& move : line.moves) {
    const std::vector<Sums>& copies = survey.copies[move.part];
    for (const Sums& copy : copies)
      sum += move.length * copy.dots[static_cast<std::size_t>(line.direction)] / copies.size();
  }
  return sum;
}

double Point::blurred(const Line& line) const {
  double sum = 0;
  for (const Move& move : line.moves) {
    const double blur = move.length * most(move.part, &Sums::blur);
    sum = line.direction == Direction::along ? sum + blur * std::sqrt(step->parts[move.part].size)
                                             : std::hypot(sum, blur);
  }
  return line.direction == Direction::along ? sum : model::random_margin * sum;
}

double Point::admitted(const Line& line) const {
  double sum = 0;
  for (const Move& move : line.moves) {
    const double size = step->parts[move.part].size;
    const double entries = line.direction == Direction::along ? size
                           : is_random(line.direction)        ? model::random_margin * std::sqrt(size)
                                                              : 1;
    sum += slack() * weight(line.direction, move) +
           model::tolerance_margin * step->tolerance * entries * weight(Direction::largest, move);
  }
  return sum + blurred(line);
}

/// The part of the slack that needs no search.
double Point::unseen(const Line& line) const {
  double sum = 0;
  double largest = 0;
  for (const Move& move : line.moves) {
    sum += weight(line.direction, move);
    largest = std::max(largest, weight(line.direction, move));
  }
  return std::min(slack() * sum, model::most_hidden * largest) + blurred(line);
}

Point::Rung Point::rung(const Line& line, double multiple) {
  const bool has_no_gradient =
      std::ranges::all_of(line.moves, [&](const Move& m) { return is_zero(m.part); });
  const Sides sides = step->losses(line.direction, line.times(multiple).moves, has_no_gradient);
  const double ahead = sides.ahead[0] - survey.loss;
  const double behind = sides.behind[0] - survey.loss;
  return {multiple, (ahead - behind) / (2 * multiple), (ahead + behind) / (2 * multiple),
          sides.ahead[0] == sides.behind[0]};
}

Slope Point::glance(const Line& line) { return {line, claim(line), rung(line, 1).slope, noise_}; }

bool Point::agrees(const Slope& slope) const { return slope.gap() <= slope.bound + unseen(slope.line); }

/// Curvature makes the bend grow with the move. What else is in it comes from noise or a kink.
Slope Point::between(const Line& line, const Rung& finer, const Rung& coarser) const {
  const double unexplained = std::abs(finer.slope - coarser.slope) +
                             std::abs(finer.bend - coarser.bend * finer.multiple / coarser.multiple);
  const Line used = line.times(finer.multiple);
  return {used, claim(used), finer.slope * finer.multiple,
          model::rung_margin * unexplained * finer.multiple + noise_};
}

Slope Point::extrapolate(const Line& line) {
  std::vector<Rung> rungs;
  Slope best{line, claim(line), 0, infinity};
  const auto coarseness = [](const Slope& slope) { return slope.bound / slope.line.moves[0].length; };
  for (const double multiple : gait_->rungs) {
    const Rung next = rung(line, multiple);
    // Rounding hides a short move. It is flat for a reason only if the longest is too.
    const bool may_be_rounded = is_coarse() && next.is_flat && claim(line) != 0;
    if (may_be_rounded && multiple == gait_->rungs.back() && rungs.empty())
      return {line.times(multiple), claim(line) * multiple, 0, noise_, !agrees(glance(line.times(multiple)))};
    if (may_be_rounded || !std::isfinite(next.slope)) continue;
    Slope alone{line.times(multiple), claim(line) * multiple, next.slope * multiple, noise_};
    if (agrees(alone) && coarseness(alone) < coarseness(best)) return alone;
    rungs.insert(std::ranges::upper_bound(rungs, multiple, {}, &Rung::multiple), next);
    for (std::size_t k = 0; k + 1 < rungs.size(); ++k) {
      if (Slope pair = between(line, rungs[k], rungs[k + 1]); coarseness(pair) < coarseness(best))
        best = std::move(pair);
    }
    const double stretch = best.line.moves[0].length / line.moves[0].length;
    const auto backers = std::ranges::count_if(rungs, [&](const Rung& other) {
      return std::abs(other.slope * stretch - best.truth) < best.gap() / 2;
    });
    best.is_wrong = backers >= 3 && best.gap() > model::conviction_margin * best.bound + unseen(best.line);
    if (best.is_wrong) break;
  }
  return best;
}

}  // namespace gradcheck::step
