#include "checkers/values/differences/gross_errors.h"

#include "checkers/function/wrong_values.h"
#include "checkers/values/kinks/neighbourhood.h"

namespace gradcheck {
namespace {

/// What some neighbouring steps say of the weighted slope.
struct Secant {
  double step = 0;
  double slope = 0;
  double bound = 0;
};

class Line {
 public:
  /// Each element moves by its unit, the way of `sign(i)`.
  template <class Sign>
  Line(const Subject& subject, const Trial& trial, int place, const Sign& sign)
      : subject_(subject), trial_(trial) {
    const std::span<const double> x = subject.input(place).floats();
    std::vector<Index> elements;
    std::vector<double> steps;
    for (Index i = 0; i < std::ssize(x); ++i) {
      if (!std::isfinite(x[i]) || !std::isfinite(trial.claims[place].at(i))) continue;
      elements.push_back(i);
      steps.push_back(sign(i) < 0 ? -scale_of(x[i]) : scale_of(x[i]));
      terms_.push_back({place, i, steps.back()});
    }
    direction_ = {{place, Elements(std::move(elements)), 0, 0, std::move(steps)}};
    claim_ = sum_at(trial.claims, terms_);
  }

  [[nodiscard]] std::optional<Finding> rule() const {
    if (terms_.empty()) return std::nullopt;
    constexpr double other_steps = 0.75;
    const std::optional<Secant> secant = contradiction(model::longest_secant);
    if (!secant || !contradiction(other_steps * model::longest_secant) || is_claimed_on_the_way(*secant) ||
        is_noise(*secant))
      return std::nullopt;
    Finding finding = wrong_entry(subject_, terms_, trial_.weights, claim_, secant->slope, allowed(*secant));
    finding.source = "finite differences";
    finding.mistake.reset();
    finding.diagnosis.clear();
    if (terms_.size() > 1) {
      finding.message = fmt::format(
          "rounding hides single entries, so the numbers are a signed sum over {} of them, from this one on",
          terms_.size());
    }
    if (trial_.claims[terms_[0].tensor].is_zero())
      finding.blame(Mistake::all_zeros, "the gradient is all zeros");
    return finding;
  }

 private:
  [[nodiscard]] double allowed(const Secant& secant) const {
    return model::conviction_margin * secant.bound +
           model::gross_share(subject_.precision()) * std::abs(secant.slope);
  }

  /// From the longest steps to the shortest.
  [[nodiscard]] std::vector<Secant> secants(double longest) const {
    const double eps = epsilon(subject_.precision());
    const std::span<const double> weights = trial_.weights.floats();
    std::vector<Secant> rungs;
    std::vector<double> changes;  // From the rung before.
    std::vector<double> previous(weights.size());
    for (int rung = 0; std::ldexp(model::longest_secant, -rung) >= model::shortest_secant_roundings * eps;
         ++rung) {
      const double h = std::ldexp(longest, -rung);
      const Tensors ends =
          subject_.forward({point_along(subject_, direction_, h), point_along(subject_, direction_, -h)});
      double slope = 0;
      double roundings = 0;
      double change = 0;
      for (std::size_t j = 0; j < weights.size(); ++j) {
        if (weights[j] == 0) continue;
        const double up = ends[0].floats()[j];
        const double down = ends[1].floats()[j];
        const double term = weights[j] * (up - down) / (2 * h);
        slope += term;
        roundings += std::pow(
            weights[j] * (eps * (std::abs(up) + std::abs(down)) / 2 + smallest_normal(subject_.precision())) /
                (2 * h),
            2);
        change += std::pow(term - std::exchange(previous[j], term), 2);
      }
      changes.push_back(rungs.empty() ? 0 : std::sqrt(change) + std::abs(slope - rungs.back().slope));
      rungs.push_back({h, slope, std::sqrt(roundings)});
    }
    std::vector<Secant> windows;
    for (std::size_t last = model::secants_in_a_window - 1; last < rungs.size(); ++last) {
      double disagreement = 0;
      for (int back = 0; back + 1 < model::secants_in_a_window; ++back) disagreement += changes[last - back];
      Secant window = rungs[last - 1];
      window.bound = model::secant_margin * (window.bound + disagreement / (model::secants_in_a_window - 1));
      if (std::isfinite(window.bound)) windows.push_back(window);
    }
    return windows;
  }

  /// The shortest steps that contradict the claim, unless steps of some length confirm it.
  [[nodiscard]] std::optional<Secant> contradiction(double longest) const {
    const std::vector<Secant> windows = secants(longest);
    const auto gap = [&](const Secant& secant) { return std::abs(secant.slope - claim_); };
    const auto found = std::find_if(windows.rbegin(), windows.rend(),
                                    [&](const Secant& secant) { return gap(secant) > allowed(secant); });
    if (found == windows.rend()) return std::nullopt;
    const auto confirms = [&](const Secant& secant) {
      return gap(secant) <= secant.bound &&
             std::abs(secant.slope - found->slope) > allowed(secant) + found->bound;
    };
    return std::ranges::any_of(windows, confirms) ? std::nullopt : std::optional(*found);
  }

  /// A secant's slope is the mean of the true slopes on its way, so a right claim comes near it somewhere.
  [[nodiscard]] bool is_claimed_on_the_way(const Secant& secant) const {
    std::vector<Point> points;
    for (const double share : {-1.0, -0.5, 0.5, 1.0})
      points.push_back(point_along(subject_, direction_, share * secant.step));
    const double gap = claim_ - secant.slope;
    return std::ranges::any_of(
        subject_.gradients_near(std::move(points), trial_.weights), [&](const Claims& claims) {
          return !((sum_at(claims, terms_) - secant.slope) / gap > 1 / model::conviction_margin);
        });
  }

  /// Where the backward pass's own terms cancel, a nudge of a few roundings changes the claim by as much.
  [[nodiscard]] bool is_noise(const Secant& secant) const {
    const double nudge = model::claim_nudge * epsilon(DType::float32);
    const int input = subject_.wrt[direction_[0].place];
    for (int sample = 0; sample < model::claim_samples && subject_.precision() == DType::float32; ++sample) {
      const Claims claims =
          subject_.gradients_near({{{input, {}, disturbed(subject_.x[input], nudge, sample)}}},
                                  disturbed(trial_.weights, nudge, ~sample))[0];
      if (model::claim_noise_margin * std::abs(sum_at(claims, terms_) - claim_) >
          std::abs(secant.slope - claim_))
        return true;
    }
    return false;
  }

  const Subject& subject_;
  const Trial& trial_;
  Direction direction_;
  std::vector<Term> terms_;
  double claim_ = 0;
};

}  // namespace

std::optional<Finding> find_gross_error(const Subject& subject, const Trial& trial, std::uint64_t seed) {
  for (int place = 0; place < subject.places(); ++place) {
    const Tensor& x = subject.input(place);
    // Where the signs follow those of the true gradient, the entries add up and their rounding does not.
    std::vector<std::function<double(Index)>> signs{[&](Index i) { return trial.claims[place].at(i); },
                                                    [&](Index i) { return x.at(i); }};
    if (!trial.claims[place].is_zero()) signs.emplace_back([](Index) { return 1; });
    if (trial.weights.size() == x.size()) signs.emplace_back([&](Index i) { return trial.weights.at(i); });
    for (int k = 0; k < model::random_secants; ++k)
      signs.emplace_back([=](Index i) { return signed_unit(random_bits(random_bits(seed, k), i), 0); });
    for (const auto& sign : signs) {
      if (std::optional<Finding> finding = Line(subject, trial, place, sign).rule()) return finding;
    }
  }
  return std::nullopt;
}

}  // namespace gradcheck
