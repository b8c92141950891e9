#include "checkers/values/compare/by_probes.h"

#include "checkers/values/compare/numbers.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

class GradientProber {
 public:
  GradientProber(const Subject& tested, const Subject& exact, const Basis& basis, int place,
                 const std::vector<TellingTrial>& trials, const std::vector<std::vector<Noise>>& noises,
                 std::uint64_t seed)
      : tested_(tested),
        exact_(exact),
        basis_(basis),
        inner_(basis.arithmetic),
        place_(place),
        x_(exact.input(place)),
        trials_(trials),
        noises_(noises),
        random_(seed) {
    const double typical = root_mean_square(x_.floats());
    least_size_ = typical > 0 ? typical : 1;
    for (const Trial& trial : trials) {
      claims_.push_back(trial.claims[place].dense().viewed_as(x_.shape()));
      truths_.push_back(Tensor::filled(x_.shape(), std::nan("")));
    }
  }

  ProbedGradient run() {
    const Index budget = tested_.precision() <= DType::float32
                             ? model::wide_probes
                             : std::clamp(model::probe_elements / tested_.size(), model::fewest_half_probes,
                                          model::most_half_probes);
    const bool is_small = x_.size() <= budget;
    for (Index k = 0; k < (is_small ? x_.size() : budget / 2); ++k) measure(is_small ? k : sampled_entry(k));
    for (const Tensor& claim : claims_) {
      const auto odd = std::ranges::find_if(claim.floats(), [](double g) { return !std::isfinite(g); });
      if (odd != claim.floats().end()) measure(odd - claim.floats().begin());
    }
    make_fields();
    if (is_small) return std::move(result_);
    for (Index k = 0, groups = budget / 2; k < groups && !result_.has_lead; ++k)
      follow(x_.size() * k / groups, x_.size() * (k + 1) / groups);
    if (result_.has_lead) make_fields();
    return std::move(result_);
  }

 private:
  /// The weighted outputs' change under a move lies in [low, high], by their one-sided differences.
  struct Span {
    double low = 0;
    double high = 0;
    double rounding = 0;
  };

  struct Moved {
    std::vector<Index> elements;
    std::vector<double> steps;
    std::vector<Span> spans;  ///< One for each trial.
  };

  /// Every other one lies at the end of an axis, where tails are.
  Index sampled_entry(Index k) {
    const auto index = static_cast<Index>(random_.below(x_.size()));
    if (k % 2 == 1) return index;
    const int axis = static_cast<int>(k / 2 % x_.rank());
    const Index stride = x_.shape().size(axis + 1, x_.rank());
    return index + (x_.shape()[axis] - 1 - index / stride % x_.shape()[axis]) * stride;
  }

  Moved move(Index first, Index last) {
    Moved moved;
    std::vector<double> ahead;
    std::vector<double> behind;
    for (Index i = first; i < last; ++i) {
      const double x = x_.floats()[i];
      if (!std::isfinite(x)) continue;
      const double step = signed_unit(random_.bits(), model::weight_bits(DType::float32)) *
                          model::reference_step(inner_) * std::max(std::abs(x), least_size_);
      ahead.push_back(round_to(x + step, inner_));
      moved.elements.push_back(i);
      moved.steps.push_back(ahead.back() - x);
      behind.push_back(x - moved.steps.back());
    }
    const Shape count{std::ssize(ahead)};
    const auto point = [&](const std::vector<double>& values) {
      return Point{{exact_.wrt[place_], Tensor::of_integers(count, moved.elements),
                    Tensor::of(count, values).converted_to(x_.dtype())}};
    };
    const Tensors outputs = exact_.forward({point(ahead), point(behind)});
    for (const Trial& trial : trials_) moved.spans.push_back(span_of(outputs, trial.weights.floats()));
    return moved;
  }

  [[nodiscard]] Span span_of(const Tensors& outputs, std::span<const double> weights) const {
    const std::span<const double> y = exact_.y.floats();
    double up = 0;
    double down = 0;
    double squares = 0;
    double largest = 0;
    for (std::size_t j = 0; j < y.size(); ++j) {
      if (weights[j] == 0 || !std::isfinite(y[j])) continue;
      const double size = weights[j] * (std::abs(y[j]) + exact_.y_sizes.mean);
      largest = std::max(largest, std::abs(size));
      if (outputs[0].floats()[j] == y[j] && outputs[1].floats()[j] == y[j]) continue;
      up += weights[j] * (outputs[0].floats()[j] - y[j]);
      down += weights[j] * (y[j] - outputs[1].floats()[j]);
      squares += size * size;
    }
    // An output that stayed put may have absorbed a move.
    const double rounding = model::noise_margin * epsilon(inner_) * std::max(std::sqrt(squares), largest);
    if (!std::isfinite(up + down)) return {-infinity, infinity, rounding};
    return {std::min(up, down) - rounding, std::max(up, down) + rounding, rounding};
  }

  /// At a kink, any value between the two slopes is true, so the one that is nearest to the claim is taken.
  void measure(Index i) {
    const Moved moved = move(i, i + 1);
    for (std::size_t t = 0; t < trials_.size() && !moved.steps.empty(); ++t) {
      const double one = moved.spans[t].low / moved.steps[0];
      const double other = moved.spans[t].high / moved.steps[0];
      const double claim = claims_[t].floats()[i];
      if (t == 0) note_width(moved.spans[0], std::abs(moved.steps[0]), std::abs(claim));
      if (!std::isfinite(one + other)) continue;
      truths_[t].writable_floats()[i] = std::isfinite(claim)
                                            ? std::clamp(claim, std::min(one, other), std::max(one, other))
                                            : (one + other) / 2;
    }
  }

  void note_width(const Span& span, double step, double size) {
    const double bend = span.high - span.low - 2 * span.rounding;
    result_.has_kinks = result_.has_kinks || bend > span.rounding + model::inner_jump(inner_) * size * step;
    result_.unseen = std::max(result_.unseen, std::isfinite(bend) ? 2 * span.rounding / step : infinity);
  }

  void make_fields() {
    result_.fields.clear();
    for (std::size_t t = 0; t < trials_.size(); ++t) {
      const Tensor& weights = trials_[t].weights;
      result_.fields.emplace_back(tested_, claims_[t], truths_[t].copy(), noises_[t][place_],
                                  Field::Setting{basis_, natural_sizes(exact_, weights, basis_.kin)[place_],
                                                 magnitudes_of(weights.floats()).mean});
    }
  }

  /// How far the claims are outside a probe of the entries, in bounds, for the worst of the trials.
  double mismatch_of(Index first, Index last, bool counts) {
    const Moved moved = move(first, last);
    double worst = 0;
    for (std::size_t t = 0; t < trials_.size() && !moved.steps.empty(); ++t) {
      double claimed = 0;
      double squares = 0;
      double shortest = infinity;
      for (std::size_t k = 0; k < moved.steps.size(); ++k) {
        claimed += claims_[t].floats()[moved.elements[k]] * moved.steps[k];
        squares += std::pow(result_.fields[t].deviation[moved.elements[k]] * moved.steps[k], 2);
        shortest = std::min(shortest, std::abs(moved.steps[k]));
      }
      const Span& span = moved.spans[t];
      const double bound =
          model::entry_deviations * std::sqrt(squares) +
          result_.fields[t].forgiven * shortest * std::sqrt(static_cast<double>(moved.steps.size()));
      worst = std::max(worst, std::max(span.low - claimed, claimed - span.high) / bound);
      if (t > 0 || !counts) continue;
      note_width(span, 1, std::sqrt(squares) / result_.fields[0].steps.scatter);
      result_.unseen = std::max(result_.unseen, (bound + span.high - span.low) / shortest);
    }
    return worst;
  }

  void follow(Index first, Index last) {
    if (!(mismatch_of(first, last, true) > 1)) return;
    result_.has_lead = true;
    while (last - first > 1) {
      const Index middle = (first + last) / 2;
      const double in_front = mismatch_of(first, middle, false);
      (in_front >= mismatch_of(middle, last, false) ? last : first) = middle;
    }
    measure(first);
  }

  const Subject& tested_;
  const Subject& exact_;
  Basis basis_;
  DType inner_;
  int place_;
  const Tensor& x_;
  const std::vector<TellingTrial>& trials_;
  const std::vector<std::vector<Noise>>& noises_;
  Random random_;
  double least_size_ = 1;
  Tensors claims_;
  Tensors truths_;
  ProbedGradient result_;
};

}  // namespace

ProbedGradient probe_gradient(const Subject& tested, const Subject& exact, const Basis& basis, int place,
                              const std::vector<TellingTrial>& trials,
                              const std::vector<std::vector<Noise>>& noises, std::uint64_t seed) {
  return GradientProber(tested, exact, basis, place, trials, noises, seed).run();
}

}  // namespace gradcheck
