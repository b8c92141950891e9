#include "checkers/values/kinks/neighbourhood.h"

#include <map>
#include <set>

namespace gradcheck {
namespace {

double value_at(const Subject& subject, const Term& term) {
  return subject.input(term.tensor).floats()[term.index];
}

/// Some samples move all elements the same way, which random signs would hardly ever do, and the
/// first two rank them by index, as a stable sort or a first maximum does.
Point sample_point(const Subject& subject, const Sampler& sampler, int sample, std::uint64_t seed) {
  Point point;
  for (int place = 0; place < subject.places(); ++place) {
    const Tensor& x = subject.input(place);
    const std::uint64_t stream = random_bits(random_bits(seed, sample), place);
    Tensor moved = x.converted_to(DType::float64).copy();
    for (Index i = 0; i < x.size(); ++i) {
      const double unit = signed_unit(random_bits(stream, i), 52);
      // An even ramp would keep a matrix singular, and a fault there would pass for a nearby gradient.
      const double rank = 1 + static_cast<double>(i) + unit / 8;
      const double ramp = (sample == 0 ? 2 : -2) * rank / static_cast<double>(x.size());
      const double step =
          sample < 2 ? ramp : (sample % 4 < 2 ? unit : std::copysign(unit, sample % 4 == 2 ? 1 : -1));
      if (std::isfinite(x.floats()[i])) moved.writable_floats()[i] += step * sampler.reach(x.floats()[i]);
    }
    point.push_back({subject.wrt[place], {}, moved.converted_to(x.dtype())});
  }
  return point;
}

std::vector<Survey::Sum> tie_groups(const Subject& subject, const std::vector<Survey::Sum>& entries) {
  std::vector<Survey::Sum> ties;
  for (const bool by_size : {false, true}) {
    std::map<double, Survey::Sum> groups;
    for (const Survey::Sum& entry : entries) {
      Term term = entry.terms[0];
      const double value = value_at(subject, term);
      if (!std::isfinite(value)) continue;
      if (by_size && value < 0) term.sign = -1;
      Survey::Sum& group = groups[by_size ? std::abs(value) : value];
      group.terms.push_back(term);
      group.range.tolerance += entry.range.tolerance;
    }
    for (auto& group : groups) {
      const std::vector<Term>& terms = group.second.terms;
      const bool mixed =
          std::ranges::any_of(terms, [&](const Term& term) { return term.sign != terms[0].sign; });
      if (terms.size() > 1 && (!by_size || mixed)) ties.push_back(std::move(group.second));
    }
  }
  return ties;
}

/// In a wide tie, random samples seldom let a given element win. Moving it alone does.
void sample_alone(const Subject& subject, const Claims& claims, const Sampler& sampler,
                  std::vector<Survey::Sum>& entries) {
  const Index affordable = std::clamp<Index>(256 * chunk_elements / subject.size(), 4, 4096);
  std::vector<Range*> ranges;
  std::vector<Term> terms;
  std::vector<Point> points;
  for (Survey::Sum& entry : entries) {
    if (entry.range.locate(sum_at(claims, entry.terms)) == Standing::inside) continue;
    const Term& term = entry.terms[0];
    const double value = value_at(subject, term);
    if (std::ssize(points) >= 2 * affordable) {
      entry.range.broken = true;
      continue;
    }
    for (const double side : {1, -1}) {
      const Tensor moved = Tensor::filled({1}, value + side * sampler.reach(value))
                               .converted_to(subject.input(term.tensor).dtype());
      points.push_back({{subject.wrt[term.tensor], Tensor::of_integers({1}, {term.index}), moved}});
      ranges.push_back(&entry.range);
      terms.push_back(term);
    }
  }
  const std::size_t batch = std::max<Index>(1, 16 * chunk_elements / subject.size());
  for (std::size_t first = 0; first < points.size(); first += batch) {
    const std::span<const Point> part =
        std::span(points).subspan(first, std::min(batch, points.size() - first));
    const std::vector<Claims> samples = sampler.gradients({part.begin(), part.end()});
    for (std::size_t k = 0; k < samples.size(); ++k)
      ranges[first + k]->add(sum_at(samples[k], {terms[first + k]}));
  }
}

/// Among many tied elements, each takes a given rank too seldom for its own samples to be complete. A
/// value that any of them has taken is not known to be outside.
void excuse_wide_ties(const Subject& subject, const Claims& claims, std::vector<Survey::Sum>& entries) {
  std::map<double, std::pair<Range, int>> pooled;
  const auto key = [&](const Survey::Sum& entry) {
    return std::fmax(std::abs(value_at(subject, entry.terms[0])), 0.0);
  };
  for (const Survey::Sum& entry : entries) {
    std::pair<Range, int>& pool = pooled[key(entry)];
    pool.first.add(entry.range.low);
    pool.first.add(entry.range.high);
    pool.second += static_cast<int>(entry.range.high - entry.range.low > 2 * entry.range.tolerance);
  }
  for (Survey::Sum& entry : entries) {
    const std::pair<Range, int>& pool = pooled[key(entry)];
    const double claim = sum_at(claims, entry.terms);
    const double slack = entry.range.tolerance;
    entry.range.undersampled =
        pool.second >= model::wide_tie && claim >= pool.first.low - slack && claim <= pool.first.high + slack;
  }
}

}  // namespace

void Range::add(double sample) {
  if (!std::isfinite(sample)) {
    broken = true;
    return;
  }
  low_hits = (sample < low - tolerance ? 0 : low_hits) + static_cast<int>(sample <= low + tolerance);
  high_hits = (sample > high + tolerance ? 0 : high_hits) + static_cast<int>(sample >= high - tolerance);
  low = std::min(low, sample);
  high = std::max(high, sample);
}

Standing Range::locate(double claim) const {
  const double beyond = std::max(low - claim, claim - high);
  if (beyond <= tolerance) return Standing::inside;
  if (broken || undersampled || !(low <= high)) return Standing::unknown;
  const bool well_known = (claim < low ? low_hits : high_hits) >= model::sightings_of_an_end;
  return well_known || !(beyond <= tolerance + model::widths_outside * (high - low)) ? Standing::outside
                                                                                     : Standing::unknown;
}

double sum_at(const Claims& claims, const std::vector<Term>& terms) {
  if (claims.empty()) return std::nan("");
  double sum = 0;
  for (const Term& term : terms) sum += term.sign * claims[term.tensor].at(term.index);
  return sum;
}

std::vector<Term> with_equal_elements(const Subject& subject, const std::vector<Term>& entries) {
  std::set<double> sizes;
  std::vector<Term> all;
  for (const Term& entry : entries) {
    if (std::isnan(value_at(subject, entry))) {
      all.push_back(entry);
    } else {
      sizes.insert(std::abs(value_at(subject, entry)));
    }
  }
  for (int place = 0; place < subject.places() && !sizes.empty(); ++place) {
    const std::span<const double> x = subject.input(place).floats();
    for (Index i = 0; i < std::ssize(x); ++i) {
      if (!std::isnan(x[i]) && sizes.contains(std::abs(x[i]))) all.push_back({place, i});
    }
  }
  return all;
}

Survey survey_neighbourhood(const Subject& subject, const Claims& claims, const std::vector<Term>& entries,
                            const Sampler& sampler, std::uint64_t seed) {
  Survey survey;
  for (const Term& entry : entries)
    survey.entries.push_back({{entry}, {.tolerance = sampler.tolerance(entry)}});
  survey.ties = tie_groups(subject, survey.entries);
  const auto all_inside = [&](const std::vector<Survey::Sum>& sums) {
    return std::ranges::all_of(sums, [&](const Survey::Sum& sum) {
      return sum.range.locate(sum_at(claims, sum.terms)) == Standing::inside;
    });
  };
  const bool large = subject.size() > model::large_case;
  const int batch = large ? 1 : 8;
  for (int first = 0; first < (large ? model::neighbours_if_large : model::neighbours) &&
                      !(all_inside(survey.entries) && all_inside(survey.ties));
       first += batch) {
    std::vector<Point> points;
    for (int sample = first; sample < first + batch; ++sample)
      points.push_back(sample_point(subject, sampler, sample, seed));
    for (const Claims& sample : sampler.gradients(std::move(points))) {
      for (Survey::Sum& sum : survey.entries) sum.range.add(sum_at(sample, sum.terms));
      for (Survey::Sum& sum : survey.ties) sum.range.add(sum_at(sample, sum.terms));
    }
  }
  sample_alone(subject, claims, sampler, survey.entries);
  excuse_wide_ties(subject, claims, survey.entries);
  return survey;
}

}  // namespace gradcheck
