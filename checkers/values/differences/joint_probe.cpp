#include "checkers/values/differences/joint_probe.h"

#include "checkers/values/differences/probe.h"

namespace gradcheck {
namespace {

void probe_group(Differencer& differencer, const Trial& base, std::span<const int> places, Random& random,
                 std::map<int, double>& bounds) {
  if (places.size() < 2) return;
  const Subject& subject = differencer.subject;
  const Tuning& tuning = differencer.tuning;
  const bool glances = subject.precision() == DType::float64;
  Direction direction;
  std::vector<Yardstick> yardsticks;
  double unit = std::numeric_limits<double>::min();
  double elements = 0;
  for (const int place : places) {
    const Index size = subject.input(place).size();
    direction.push_back(
        {place, Elements(size), random.bits(), glances ? tuning.glance_bits : tuning.ladder_bits});
    unit = std::max(unit, yardsticks.emplace_back(subject, base.claims[place], place, 1.0).largest);
    elements += static_cast<double>(size);
  }
  const Slopes slopes = glances ? differencer.glance(direction) : differencer.ladder(direction);
  const Estimate measured = weigh(slopes, base.weights);
  const Projection claimed = project(subject, base.claims, direction, unit);
  const double bound =
      measured.bound() + tuning.glance_bias * (unit * std::sqrt(claimed.squares) + measured.size);
  if (!slopes.moved || !(std::abs(claimed.sum - measured.value) <= bound)) {
    probe_group(differencer, base, places.first(places.size() / 2), random, bounds);
    return probe_group(differencer, base, places.subspan(places.size() / 2), random, bounds);
  }
  const double fine = glances
                          ? std::max({model::glance_resolution,
                                      model::glance_resolution_per_root * std::sqrt(elements), tuning.goal})
                          : 1;
  for (std::size_t k = 0; k < places.size(); ++k) {
    if (!yardsticks[k].resolution(bound).absolute && yardsticks[k].coarseness(bound) <= fine)
      bounds[places[k]] = bound;
  }
}

}  // namespace

std::map<int, double> probe_jointly(Differencer& differencer, const Trial& base, std::uint64_t seed) {
  const Subject& subject = differencer.subject;
  std::map<int, double> bounds;
  if (subject.wrt.size() < model::many_inputs) return bounds;
  std::vector<int> places;
  for (int place = 0; place < subject.places(); ++place) {
    const Tensor& x = subject.input(place);
    if (x.size() > 0 && magnitudes_of(x.floats()).all_finite &&
        magnitudes_of(base.claims[place].stored()).all_finite)
      places.push_back(place);
  }
  Random random(seed);
  probe_group(differencer, base, places, random, bounds);
  return bounds;
}

}  // namespace gradcheck
