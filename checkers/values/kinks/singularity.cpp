#include "checkers/values/kinks/singularity.h"

#include <complex>

#include "checkers/function/mishap.h"
#include "checkers/values/kinks/neighbourhood.h"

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

/// Of an output; a smaller one may be rounding.
double least_clear_move(const Subject& subject) {
  return model::clear_move * std::max(epsilon(subject.precision()), subject.rounding.accuracy) *
         std::max(subject.y_sizes.largest, subject.natural_scale);
}

bool is_finite_throughout(const Tensor& tensor) {
  return !tensor.is_float() || magnitudes_of(tensor.floats()).all_finite;
}

/// Differences across a jump can settle on a slope: a steep one, or that of the branch on the other side.
bool jumps_along(const Subject& subject, const Witness& witness, bool claims_zero) {
  const std::vector<Term>& entries = witness.entries;
  if (subject.precision() > DType::float32) return false;  // Every output of a half type moves in jumps.
  std::vector<Index> elements;
  std::vector<double> steps;
  for (const Term& term : entries) {
    const double size = std::abs(subject.input(term.tensor).floats()[term.index]);
    if (term.tensor != entries[0].tensor || !std::isfinite(size)) return false;
    elements.push_back(term.index);
    steps.push_back(
        std::copysign(std::ldexp(epsilon(subject.precision()), size > 0 ? std::ilogb(size) : 0), term.sign));
  }
  const Direction direction{{entries[0].tensor, Elements(std::move(elements)), 0, 0, std::move(steps)}};
  std::vector<Point> points;
  for (const double ulps : {1.0, model::jump_ulps, -1.0, -model::jump_ulps})
    points.push_back(point_along(subject, direction, ulps));
  const Tensors ys = subject.forward(points);
  // Smaller jumps may be a float32 inside, unless the gradient too takes the op for flat.
  const double noise = claims_zero ? least_clear_move(subject)
                                   : model::clear_move * epsilon(DType::float32) *
                                         std::max(subject.y_sizes.largest, subject.natural_scale);
  for (std::size_t k = 0; k < ys.size(); k += 2) {
    for (Index j = 0; j < subject.y.size(); ++j) {
      const double near = std::abs(ys[k].floats()[j] - subject.y.floats()[j]);
      const double far = std::abs(ys[k + 1].floats()[j] - subject.y.floats()[j]);
      if (std::isfinite(far) && near > std::max(noise, model::jump_share * far)) return true;
      // A jump back by one ulp, as nextafter has at equal arguments, makes the op flat just here.
      const double ulp =
          std::ldexp(epsilon(subject.precision()), std::ilogb(std::abs(subject.y.floats()[j]) + far));
      if (claims_zero && near == 0 && far > 0 && far > model::jump_share * (model::jump_ulps - 1) * ulp &&
          sum_at(subject.gradients_near({points[k + 1]}, witness.weights)[0], entries) != 0)
        return true;
    }
  }
  return false;
}

/// Whether the finding's entries are those of this subject.
bool is_about_a_plain_slope(const Finding& finding, const Subject& subject) {
  const Witness* const witness = finding.witness.get();
  return finding.kind == FindingKind::wrong_gradient && finding.order == 1 && !finding.way &&
         witness != nullptr && !witness->entries.empty() && witness->request.wrt == subject.wrt;
}

using Rows = std::vector<std::vector<std::complex<double>>>;

/// By elimination with full pivoting.
bool has_low_rank(Rows rows, double eps) {
  double first_pivot = 0;
  for (std::size_t steps = std::min(rows.size(), rows[0].size()); steps > 0; --steps) {
    const auto is_smaller = [](std::complex<double> a, std::complex<double> b) {
      return std::abs(a) < std::abs(b);
    };
    std::iter_swap(rows.end() - 1, std::ranges::max_element(rows, {}, [&](const auto& row) {
                     return std::abs(std::ranges::max(row, is_smaller));
                   }));
    const auto pivots = std::move(rows.back());
    rows.pop_back();
    const auto column = std::ranges::max_element(pivots, is_smaller) - pivots.begin();
    first_pivot = std::max(first_pivot, std::abs(pivots[column]));
    if (std::abs(pivots[column]) <= model::rank_roundings * eps * first_pivot) return true;
    for (auto& row : rows) {
      const std::complex<double> factor = row[column] / pivots[column];
      for (std::size_t k = 0; k < row.size(); ++k) row[k] -= factor * pivots[k];
    }
  }
  return false;
}

/// The factors of such a matrix are not unique, whichever of them a library happens to return. With no
/// exchange of columns, that is so as soon as the leading ones are dependent.
bool factorises_low_rank(const Case& checked, const Subject& subject) {
  const auto is_matrix = [](const Tensor& y) { return y.is_float() && y.rank() > 1; };
  if (checked.wrt.size() != 1 || std::ranges::count_if(subject.outputs, is_matrix) < 2) return false;
  const Tensor& input = checked.inputs[checked.wrt[0]];
  const InputTraits traits = checked.traits_of(checked.wrt[0]);
  const Shape shape = traits.shape_of(input);
  if (shape.rank() < 2) return false;
  const Index height = shape[shape.rank() - 2];
  const Index width = shape.last();
  for (Index start = 0; start < shape.size(); start += height * width) {
    Rows rows(height);
    for (Index i = 0; i < height * width; ++i) {
      const Index at = start + i;
      if (i % width >= height) continue;
      rows[i / width].emplace_back(input.at(traits.is_complex ? 2 * at : at),
                                   traits.is_complex ? input.at(2 * at + 1) : 0);
    }
    if (has_low_rank(std::move(rows), epsilon(subject.precision()))) return true;
  }
  return false;
}

/// Empty if the finding stands.
std::string excuse_for(const Finding& finding, const Case& checked, const Subject& subject,
                       std::uint64_t seed) {
  const bool is_not_finite = finding.kind == FindingKind::non_finite_gradient;
  const bool throws = finding.kind == FindingKind::gradient_throws;
  // An output that has overflowed takes no part in dy, but zero times its slope is NaN.
  const DType narrowest = finding.way == Way::autocast ? DType::bfloat16 : subject.precision();
  const bool overflows =
      std::ranges::all_of(subject.x, is_finite_throughout) &&
      (!subject.y_sizes.all_finite || subject.y_sizes.largest >= largest_finite(narrowest));
  const bool is_unweighted = finding.entry && finding.entry->expected == 0;
  if (is_not_finite && overflows && (is_unweighted || !checked.has_reference()))
    return "the gradient is not finite, but neither is the forward pass; choose inputs inside the op's "
           "domain and the dtype's range";
  if (checked.has_reference()) return "";  // It has shown that there is a gradient.
  if (is_about_a_plain_slope(finding, subject) &&
      jumps_along(subject, *finding.witness, finding.entry->got == 0))
    return "the op jumps at these inputs, so it has no derivative there; move them off that point";
  if (!throws && !is_not_finite) return "";
  const auto is_nan = [](double v) { return std::isnan(v); };
  const bool has_infinite_input =
      !std::ranges::all_of(subject.wrt, [&](int input) { return is_finite_throughout(subject.x[input]); });
  if (throws && (overflows || has_infinite_input || std::ranges::any_of(subject.y.floats(), is_nan)))
    return "the backward pass throws where the inputs or outputs are not finite; choose inputs inside the "
           "op's domain and the dtype's range";
  if (has_infinite_input || (throws && (finding.order > 1 || finding.mistake == Mistake::circumstance)))
    return "";
  if (!factorises_low_rank(checked, subject) && !(throws && is_singular(subject, seed))) return "";
  const auto is_sound = [](const Claims& nearby) {
    return !nearby.empty() && std::ranges::all_of(nearby, [](const Claim& claim) {
      return magnitudes_of(claim.stored()).all_finite;
    });
  };
  if (std::ranges::none_of(gradients_beside(subject, {}, subject.random_weights(seed), seed), is_sound))
    return "";
  return fmt::format(
      "the op has no derivative at these inputs, and the backward pass {}; move them off that point",
      throws ? "throws" : "is not finite");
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
  const double noise = least_clear_move(subject);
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

bool has_a_corner(const Subject& subject, std::uint64_t seed) {
  if (subject.precision() > DType::float32) return false;
  const double h = model::singular_long_step(subject.precision());
  const Direction direction = through_all_but(subject, {}, seed);
  std::vector<Point> points;
  for (const double step : {h, -h, h / model::corner_step_ratio, -h / model::corner_step_ratio})
    points.push_back(point_along(subject, direction, step));
  const Tensors ys = subject.forward(std::move(points));
  const double noise = least_clear_move(subject);
  for (Index j = 0; j < subject.y.size(); ++j) {
    const auto bend = [&](std::size_t k) {
      return std::abs(ys[k].floats()[j] + ys[k + 1].floats()[j] - 2 * subject.y.floats()[j]);
    };
    if (bend(2) > noise && bend(2) > bend(0) / (2 * model::corner_step_ratio)) return true;
  }
  return false;
}

bool stems_from_a_singularity(const Subject& subject, const std::vector<Term>& entries, const Tensor& weights,
                              double claim, double gap, std::uint64_t seed) {
  // A jump along another input, such as a label, leaves this one's derivative as it is.
  Subject alone = subject;
  std::vector<Term> own = entries;
  if (std::ranges::count(entries, entries[0].tensor, &Term::tensor) == std::ssize(entries)) {
    alone.wrt = {subject.wrt[entries[0].tensor]};
    for (Term& term : own) term.tensor = 0;
  }
  const auto is_the_same = [&](const Claims& nearby) {
    if (nearby.empty()) return true;
    double sum = 0;
    for (const Term& term : own) sum += term.sign * nearby[term.tensor].at(term.index);
    return std::isfinite(claim) ? std::abs(sum - claim) < gap / model::conviction_margin
                                : !std::isfinite(sum);
  };
  return !std::ranges::all_of(gradients_beside(alone, own, weights, seed), is_the_same) &&
         is_singular(alone, seed);
}

void excuse_undefined_point(const Case& checked, const Subject& subject, Assessment& result,
                            std::uint64_t seed) {
  std::erase_if(result.findings, [&](const Finding& finding) {
    std::string excuse;
    // After a mishap, the finding stands.
    attempt([&] {
      excuse = excuse_for(finding, checked, subject, seed);
      return Assessment();
    });
    if (!excuse.empty()) result.doubt = excuse;
    return !excuse.empty();
  });
}

}  // namespace gradcheck
