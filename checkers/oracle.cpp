#include "checkers/oracle.h"

#include "ops/kernels/arithmetic.h"
#include "ops/rounding_noise.h"

namespace gradcheck {
namespace {

constexpr int spread_samples = 8;

/// The size of one disturbance.
double disturbance(DType precision) { return precision == DType::float64 ? 0x1p-44 : epsilon(precision); }

/// The relative error that is never a finding. In float64 it admits float32 constants in a gradient.
double allowance(DType precision, bool for_gradient) {
  if (precision == DType::float64) return for_gradient ? 2e-7 : 1e-9;
  return (precision == DType::float32 ? 32 : 4) * epsilon(precision);
}

/// Backward passes that reuse a rounded output, such as 1 - y * y, have an absolute error.
double absolute_allowance(const Subject& subject, DType precision) {
  double largest = 0;
  for (const Tensor& input : subject.x)
    largest = std::max(largest, input.is_float() ? magnitudes_of(input.floats()).largest : 0);
  const double eps = precision == DType::float64 ? 64 * epsilon(precision) : epsilon(precision);
  return 4 * eps * std::min(1.0, largest) + 4 * smallest_normal(precision);
}

void widen(Tensor& spread, std::span<const double> sample, std::span<const double> centre) {
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const double distance = std::abs(sample[i] - centre[i]);
    if (distance > spread.floats()[i] && std::isfinite(distance)) spread.writable_floats()[i] = distance;
  }
}

Finding wrong_output(const Subject& tested, int output, std::string message) {
  return {.kind = FindingKind::wrong_forward,
          .message = std::move(message),
          .output = output,
          .witness = witness_of({.layouts = tested.layouts})};
}

std::optional<Finding> compare_shapes(const Subject& tested, const Tensors& expected) {
  if (tested.outputs.size() != expected.size()) {
    Finding finding = wrong_output(
        tested, 0,
        fmt::format("there are {} outputs, but there should be {}", tested.outputs.size(), expected.size()));
    if (!expected.empty()) finding.witness->shape = {expected.size() - 1, expected.back().shape()};
    return finding;
  }
  for (int k = 0; k < std::ssize(expected); ++k) {
    const Tensor& got = tested.outputs[k];
    if (got.shape() == expected[k].shape() && got.is_float() == expected[k].is_float()) continue;
    Finding finding = wrong_output(
        tested, k,
        fmt::format("the output is {}{}, but should have {} of shape {}", name_of(got.dtype()), got.shape(),
                    expected[k].is_float() ? "floats" : "integers", expected[k].shape()));
    finding.witness->shape = {k, expected[k].shape()};
    return finding;
  }
  return std::nullopt;
}

}  // namespace

Point Oracle::disturbed_inputs(double size, std::uint64_t seed) const {
  Point point;
  for (int i = 0; i < std::ssize(exact.x); ++i) {
    if (exact.x[i] && exact.x[i].is_float())
      point.push_back({i, {}, disturbed(exact.x[i], size, random_bits(seed, i))});
  }
  return point;
}

Claims Oracle::disturbed_gradient(const Subject& subject, Point point, const Tensor& weights, double size,
                                  std::uint64_t seed) const {
  const Tensor nearby = disturbed(weights, 2 * size, random_bits(seed, seed_));
  const RoundingNoise noise(exact.info().is_reference ? size : 0, seed);
  return std::move(subject.gradients_near({std::move(point)}, nearby)[0]);
}

Tensor Oracle::output_spread(DType precision) const {
  Tensor spread = Tensor::zeros(exact.y.shape());
  for (int sample = 0; sample < spread_samples; ++sample) {
    Point point = disturbed_inputs(2 * disturbance(precision), random_bits(seed_, sample));
    const RoundingNoise noise(exact.info().is_reference ? disturbance(precision) : 0,
                              random_bits(seed_, sample));
    widen(spread, exact.forward({std::move(point)})[0].floats(), exact.y.floats());
  }
  return spread;
}

Tensors Oracle::gradient_spread(const Tensor& weights, DType precision) const {
  Tensors centres;
  Tensors spreads;
  for (const Claim& claim : exact.gradient(weights)) {
    centres.push_back(claim.dense());
    spreads.push_back(Tensor::zeros({claim.size()}));
  }
  for (int sample = 0; sample < spread_samples; ++sample) {
    const std::uint64_t seed = random_bits(seed_, sample);
    const Claims nearby = disturbed_gradient(exact, disturbed_inputs(2 * disturbance(precision), seed),
                                             weights, disturbance(precision), seed);
    for (std::size_t place = 0; place < nearby.size(); ++place)
      widen(spreads[place], nearby[place].dense().floats(), centres[place].floats());
  }
  return spreads;
}

std::optional<Finding> Oracle::compare_outputs(const Subject& tested, DType precision) const {
  if (std::optional<Finding> finding = compare_shapes(tested, exact.outputs)) return finding;
  const double relative = allowance(precision, false);
  const double floor = relative * exact.y_sizes.mean + absolute_allowance(exact, precision);
  const double top = largest_finite(precision);
  Tensor spread;
  std::optional<Term> worst;
  Mismatch mismatch;
  Index flat = 0;
  for (int k = 0; k < std::ssize(exact.outputs); ++k) {
    const Tensor& expected = exact.outputs[k];
    for (Index i = 0; i < expected.size(); ++i, flat += expected.is_float() ? 1 : 0) {
      const double want = expected.at(i);
      const double got = tested.outputs[k].at(i);
      // Past the dtype's range, infinity and the largest finite value are both right.
      if (got == want || std::isnan(want) ||
          (std::abs(want) >= top / 2 && std::abs(got) >= top / 2 && got * want > 0))
        continue;
      double bound = expected.is_float() && std::isfinite(want) ? relative * std::abs(want) + floor : 0;
      if (std::abs(got - want) <= bound) continue;
      if (bound > 0 && !spread) spread = output_spread(precision);
      if (bound > 0) bound = margin_ * (bound + 4 * spread.floats()[flat]);
      if (std::abs(got - want) <= bound ||
          (worst && !(std::abs(got - want) > std::abs(mismatch.got - mismatch.expected))))
        continue;
      worst = Term{k, i};
      mismatch = {expected.shape().coordinates(i), got, want, bound};
    }
  }
  if (!worst) return std::nullopt;
  Finding finding = wrong_output(tested, worst->tensor, "");
  finding.entry = mismatch;
  finding.source = source_;
  finding.witness->terms = {*worst};
  finding.witness->low = mismatch.expected - mismatch.bound;
  finding.witness->high = mismatch.expected + mismatch.bound;
  return finding;
}

namespace {

/// One comparison of a target's gradients with the exact ones.
class GradientComparison {
 public:
  GradientComparison(const Subject& tested, const Subject& exact, const Trial& trial, double margin,
                     std::uint64_t seed)
      : tested_(tested),
        exact_(exact),
        trial_(trial),
        truth_(exact.gradient(trial.weights)),
        margin_(margin),
        seed_(seed),
        relative_(allowance(tested.precision, true)),
        weight_(magnitudes_of(trial.weights.floats()).mean) {
    // A stable logsumexp may pass 1 - sum(softmax) to its maximum, with the rounding of that whole sum.
    const double absolute =
        absolute_allowance(exact, tested.precision) * weight_ * (tested.precision == DType::float32 ? 16 : 1);
    for (const Claim& claim : truth_) {
      sizes_.push_back(magnitudes_of(claim.stored()));
      floors_.push_back(relative_ * sizes_.back().mean + absolute);
      widest_.push_back(floors_.back() + relative_ * sizes_.back().largest);
    }
  }

  [[nodiscard]] double tolerance(const Term& term) const {
    const double want = truth_[term.tensor].at(term.index);
    return floors_[term.tensor] + (std::isfinite(want) ? relative_ * std::abs(want) : 0);
  }

  /// The entries that differ by more than plain rounding, worst first.
  std::vector<Term> suspects() {
    std::vector<std::pair<double, Term>> found;
    for (int place = 0; place < tested_.places(); ++place) {
      const Claim& claim = trial_.claims[place];
      const bool aligned = claim.stores_same_entries(truth_[place]);
      for (Index k = 0; k < (aligned ? std::ssize(claim.stored()) : claim.size()); ++k) {
        const Term term{place, aligned ? claim.index_of_stored(k) : k};
        const double want = truth_[place].at(term.index);
        const double gap = std::abs(claim.at(term.index) - want);
        if (!(std::abs(want) < largest_finite(tested_.precision) / 4)) {
          result.add_doubt(fmt::format(
              "the true gradient at {} is {} or does not fit in {}; move the input away from that point",
              tested_.entry_name(place, term.index), std::isnan(want) ? "undefined" : "infinite",
              name_of(tested_.precision)));
        } else if (!(gap <= tolerance(term))) {
          found.emplace_back(std::isnan(gap) ? std::numeric_limits<double>::infinity() : gap / widest_[place],
                             term);
        }
      }
    }
    std::stable_sort(found.begin(), found.end(),
                     [](const auto& a, const auto& b) { return a.first > b.first; });
    std::vector<Term> terms(found.size());
    std::ranges::transform(found, terms.begin(), [](const auto& pair) { return pair.second; });
    return terms;
  }

  void rule_on(const Survey& survey, const std::string& source) {
    std::vector<const Survey::Sum*> sums;
    for (const Survey::Sum& entry : survey.entries) sums.push_back(&entry);
    const auto gap = [&](const Survey::Sum* sum) {
      return std::abs(sum_at(trial_.claims, sum->terms) - sum_at(truth_, sum->terms));
    };
    std::stable_sort(sums.begin(), sums.end(),
                     [&](auto* a, auto* b) { return !std::isnan(gap(b)) && !(gap(a) <= gap(b)); });
    for (const Survey::Sum* entry : sums) {
      const Term& term = entry->terms[0];
      const auto is_about_it = [&](const Finding& finding) {
        return finding.input == tested_.names[tested_.wrt[term.tensor]];
      };
      if (std::isfinite(sum_at(truth_, entry->terms)) && !(gap(entry) <= tolerance(term)) &&
          std::ranges::none_of(result.findings, is_about_it)) {
        rule_on_entry(*entry, source);
      }
    }
    for (const Survey::Sum& tie : survey.ties) {
      // Only a sum that is the same all around the tie says anything.
      const bool is_constant = tie.range.high - tie.range.low <= 4 * tie.range.tolerance;
      const double got = sum_at(trial_.claims, tie.terms);
      if (result.findings.empty() && is_constant && std::isfinite(got) &&
          beyond(tie.range, got) > margin_ * slack(tie.range) && !tie.range.broken)
        convict(tie, source);
    }
  }

  void state_resolution() {
    for (std::size_t place = 0; place < truth_.size(); ++place) {
      if (truth_[place].size() == 0) continue;
      const double threshold = 2 * margin_ * widest_[place];
      const bool is_zero = sizes_[place].mean <= floors_[place];
      result.limit_resolution(
          {threshold / (is_zero ? std::max(weight_, 1e-300) : sizes_[place].mean), is_zero});
    }
  }

  Assessment result;

 private:
  static double beyond(const Range& range, double got) { return std::max(range.low - got, got - range.high); }

  /// A narrow range is rounding's doing, and the samples have seen only part of it. A wide one is a kink's.
  [[nodiscard]] double slack(const Range& range) const {
    const double width = range.high - range.low;
    const bool two_valued = range.low_hits >= 4 && range.high_hits >= 4 && width > 16 * range.tolerance;
    return range.tolerance + (two_valued ? 0 : 2 * width);
  }

  void rule_on_entry(const Survey::Sum& entry, const std::string& source) {
    const Term& term = entry.terms[0];
    const Range& range = entry.range;
    const double got = sum_at(trial_.claims, entry.terms);
    const std::string name = tested_.entry_name(term.tensor, term.index);
    if (range.broken || !std::isfinite(got)) {
      // Beside a singularity the samples say little, but differences along this one element may.
      if (hearings_left_-- > 0 &&
          (is_smooth_along(term) ||
           (!range.broken && range.high - range.low <= 4 * weight_ + 4 * sizes_[term.tensor].largest))) {
        Survey::Sum exact_value = entry;
        if (range.broken || range.high - range.low > 4 * weight_)
          exact_value.range.low = exact_value.range.high = sum_at(truth_, entry.terms);
        if (!(beyond(exact_value.range, got) <= margin_ * range.tolerance)) convict(exact_value, source);
        return;
      }
      return result.add_doubt(
          fmt::format("the op has no derivative at {}, and the gradient there differs from the reference's; "
                      "move it off that point",
                      name));
    }
    const double distance = beyond(range, got);
    if (distance > margin_ * slack(range) && !range.undersampled) return convict(entry, source);
    const bool is_kink = range.high - range.low > 0.1 * std::max(std::abs(range.low), std::abs(range.high)) &&
                         range.high - range.low > 16 * range.tolerance;
    if (is_kink && distance <= range.tolerance)
      return result.add_note("some elements are at a kink or tie, where any valid subgradient passes");
    if (distance > slack(range) || (is_kink && range.high - range.low > 0.1 * weight_)) {
      return result.add_doubt(
          fmt::format("the gradient at {} differs from the wider dtype's, by an amount that rounding or a "
                      "tie might explain; use a wider dtype or other inputs",
                      name));
    }
    widest_[term.tensor] = std::max(widest_[term.tensor], slack(range));
  }

  [[nodiscard]] bool is_smooth_along(const Term& term) const {
    if (!std::isfinite(exact_.input(term.tensor).floats()[term.index])) return false;
    Differencer differencer(exact_);
    Tensor weights = trial_.weights.copy();
    for (Index j = 0; j < weights.size(); ++j)
      weights.writable_floats()[j] = exact_.is_usable(exact_.y.floats()[j]) ? weights.floats()[j] : 0;
    const Estimate slope = weigh(measure_column(differencer, {term}, seed_), weights);
    const double room = tolerance(term) + 1e-6 * weight_;
    return slope.worst_case <= room && std::abs(slope.value - truth_[term.tensor].at(term.index)) <= 2 * room;
  }

  void convict(const Survey::Sum& sum, const std::string& source) {
    const Range& range = sum.range;
    const double want = sum_at(truth_, sum.terms);
    const double reach = margin_ * slack(range);
    Finding finding = tested_.wrong_entry(sum.terms, trial_.weights, sum_at(trial_.claims, sum.terms), want,
                                          std::max(want - range.low, range.high - want) + reach);
    finding.witness->low = range.low - reach;
    finding.witness->high = range.high + reach;
    finding.source = source;
    if (sum.terms.size() == 1 && range.high - range.low > reach) {
      finding.entry->bound = reach;
      finding.diagnosis =
          fmt::format("not a valid subgradient: at this kink it must lie between {:.4g} and {:.4g}",
                      range.low, range.high);
    }
    result.findings.push_back(std::move(finding));
  }

  const Subject& tested_;
  const Subject& exact_;
  const Trial& trial_;
  Claims truth_;
  double margin_;
  std::uint64_t seed_;
  double relative_;
  double weight_;
  std::vector<Magnitudes> sizes_;
  std::vector<double> floors_;
  std::vector<double> widest_;
  int hearings_left_ = 32;
};

}  // namespace

Assessment Oracle::compare_gradients(const Subject& tested, const Trial& trial) const {
  Subject same = exact;
  same.wrt = tested.wrt;
  GradientComparison comparison(tested, same, trial, margin_, seed_);
  const std::vector<Term> suspects = comparison.suspects();
  const double size = disturbance(tested.precision);
  std::uint64_t calls = 0;
  const Sampler sampler{
      [&](std::vector<Point> points) {
        std::vector<Claims> samples;
        samples.reserve(points.size());
        for (Point& point : points)
          samples.push_back(disturbed_gradient(same, std::move(point), trial.weights, size, ++calls));
        return samples;
      },
      [size](double value) { return value == 0 ? size * size : 2 * size * std::abs(value); },
      [&](const Term& term) { return comparison.tolerance(term); }};
  // The worst few settle a real fault; all are surveyed only if those turn out harmless.
  constexpr std::size_t few = 512;
  for (const std::size_t count :
       {std::min(few, suspects.size()), suspects.size() > few ? suspects.size() : 0}) {
    if (count == 0 || !comparison.result.findings.empty()) continue;
    const std::vector<Term> entries =
        with_equal_elements(same, {suspects.begin(), suspects.begin() + static_cast<Index>(count)});
    comparison.rule_on(survey_neighbourhood(same, trial.claims, entries, sampler, seed_), source_);
  }
  comparison.state_resolution();
  return std::move(comparison.result);
}

}  // namespace gradcheck
