#include "checkers/values/compare/noise.h"

#include <cmath>

#include "checkers/values/compare/numbers.h"
#include "ops/kernels/arithmetic.h"
#include "ops/kernels/views.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

bool has_floats(const Tensor& tensor) { return tensor && tensor.is_float(); }

Tensor finite_difference(const Tensor& a, const Tensor& b, double factor) {
  return zip(a, b, [factor](double left, double right) {
    return std::isfinite(left - right) ? (left - right) * factor : 0;
  });
}

Tensor farther(const Tensor& farthest, const Tensor& moved, const Tensor& centre) {
  return zip(farthest, finite_difference(moved, centre, 1),
             [](double a, double b) { return std::max(a, std::abs(b)); });
}

class NoiseSampler {
 public:
  NoiseSampler(const Centre& centre, const Subject& tested, std::uint64_t seed)
      : noises(centre.values.size()),
        centre_(centre),
        random_(seed),
        measures_sums_(centre.basis.kin != Kin::named && tested.precision() <= DType::float32),
        of_leftover_(centre.basis.arithmetic == DType::float64 && tested.precision() != DType::float64
                         ? model::leftover_roundings * epsilon(DType::float64) / epsilon(tested.precision())
                         : 0) {
    for (std::size_t k = 0; k < noises.size(); ++k) {
      steps_.push_back(Steps(tested, centre.basis, centre.values[k].size()).scatter);
      step_ = k == 0 ? steps_[k] : std::min(step_, steps_[k]);
      noises[k].is_on_kink.resize(centre.values[k].size());
    }
  }

  void disturb_inputs(double steps) {
    const Tensors moved = run(centre_, steps * step_, random_.bits());
    for (std::size_t k = 0; k < noises.size(); ++k)
      noises[k].of_inputs.push_back(
          finite_difference(moved[k], centre_.values[k], steps_[k] / (steps * step_)));
  }

  /// What is left of terms that cancel does not shrink with the disturbance, so it is added as it is.
  void add_own_rounding() {
    const Tensors moved = run(centre_, model::claim_nudge * epsilon(DType::float32), random_.bits());
    for (std::size_t k = 0; k < noises.size(); ++k)
      noises[k].of_inputs.back() =
          noises[k].of_inputs.back() + finite_difference(moved[k], centre_.values[k], 1);
  }

  void look_for_near_kinks() {
    const Tensors moved = run(centre_, model::near_kink_steps * step_, random_.bits());
    for (std::size_t k = 0; k < noises.size(); ++k) {
      Tensor& farthest = noises[k].farthest;
      if (!farthest) farthest = Tensor::zeros(moved[k].shape());
      farthest = farther(farthest, moved[k], centre_.values[k]);
    }
  }

  void disturb_slightly() {
    std::vector<Differences> found = differences_around(centre_);
    for (std::size_t k = 0; k < noises.size(); ++k) {
      noises[k].of_inputs.push_back(std::move(found[k].first));
      noises[k].inner.push_back(std::move(found[k].second));
      for (const Index i : found[k].jumps) noises[k].is_on_kink[i] = true;
    }
  }

  void flip_signs_of_dy() {
    Centre flipped = centre_;
    flipped.weights = centre_.weights.copy();
    for (double& weight : flipped.weights.writable_floats()) weight *= random_.below(2) == 0 ? 1 : -1;
    flipped.values = centre_.at(centre_.subject, {}, flipped.weights);
    if (flipped.values.empty()) return;
    std::vector<Differences> found = differences_around(flipped);
    for (std::size_t k = 0; k < noises.size(); ++k)
      noises[k].inner_for_any_dy.push_back(std::move(found[k].second));
  }

  void scale_each_input() {
    const Tensors& x = centre_.subject.x;
    for (int i = 0, left = model::scaled_inputs; i < std::ssize(x) && left > 0; ++i) {
      if (!has_floats(x[i])) continue;
      --left;
      const Tensor scaled = map(x[i], [](double v) { return v * (1 - model::constant_disturbance); });
      const Tensors moved =
          centre_.at(centre_.subject, {{i, {}, scaled.converted_to(x[i].dtype())}}, centre_.weights);
      for (std::size_t k = 0; k < moved.size(); ++k)
        noises[k].of_constants.push_back(
            finite_difference(moved[k], centre_.values[k], 1 / model::constant_disturbance));
    }
  }

  std::vector<Noise> noises;

 private:
  /// Of one result, between two opposite points that are very close. Both are enlarged to a step.
  struct Differences {
    Tensor first;
    Tensor second;
    std::vector<Index> jumps;
  };

  std::vector<Differences> differences_around(const Centre& centre) {
    const DType inner = centre.basis.arithmetic;
    const std::uint64_t seed = random_.bits();
    const Tensors ahead = run(centre, model::inner_disturbance(inner), seed);
    // A sum of narrow values is exact at the centre, and its rounding at opposite points would cancel.
    const double back = measures_sums_ ? 2 : 1;
    const Tensors behind = run(centre, -back * model::inner_disturbance(inner), seed);
    std::vector<Differences> all;
    for (std::size_t k = 0; k < noises.size(); ++k) {
      const Tensor& middle = centre.values[k];
      const double typical = std::max(root_mean_square(middle.floats()), centre.natural_sizes[k]);
      const double of_first = steps_[k] / (2 * model::inner_disturbance(inner));

      const double of_second =
          steps_[k] / (epsilon(inner) / 2) / std::sqrt(1 + 1 / (back * back) + std::pow(1 + 1 / back, 2));
      Differences found{Tensor::zeros(middle.shape()), Tensor::zeros(middle.shape()), {}};
      const std::span<const double> at = middle.floats();
      const std::span<const double> above = ahead[k].floats();
      const std::span<const double> below = behind[k].floats();
      const std::span<double> first = found.first.writable_floats();
      const std::span<double> second = found.second.writable_floats();
      for (Index i = 0; i < middle.size(); ++i) {
        const double up = above[i] - at[i];
        const double down = (below[i] - at[i]) / back;
        const double leftover =
            centre.claimed.empty() ? 0 : of_leftover_ * std::abs(centre.claimed[k].floats()[i]);
        const double jump =
            model::inner_jump(inner) * (std::abs(at[i]) + typical) + (std::isfinite(leftover) ? leftover : 0);
        if (std::abs(up) > jump || std::abs(down) > jump) {
          found.jumps.push_back(i);
        } else if (std::isfinite(up + down)) {
          first[i] = (up - down) * of_first;
          second[i] = (up + down) * of_second;
        }
      }
      all.push_back(std::move(found));
    }
    return all;
  }

  /// Where the op refuses disturbed inputs, only dy is disturbed.
  [[nodiscard]] Tensors run(const Centre& centre, double size, std::uint64_t seed) const {
    const bool is_loss = centre.weights.size() == 1;
    const Tensor weights =
        centre.weights && (measures_sums_ || !is_loss) ? shaken(centre.weights, size, ~seed) : centre.weights;
    Tensors moved = centre.at(centre.subject, disturbed_point(centre.subject, size, seed), weights);
    if (moved.empty() && weights) moved = centre.at(centre.subject, {}, weights);
    if (moved.empty()) return centre.values;
    // A loss's dy scales all entries alike, which the allowance for rounded constants covers.
    if (is_loss && measures_sums_ && weights.at(0) != 0) {
      for (Tensor& result : moved) result = result * (centre.weights.at(0) / weights.at(0));
    }
    return moved;
  }

  const Centre& centre_;
  Random random_;
  /// A right op may round a running sum at every term in float32, and not in a half type.
  bool measures_sums_;
  double of_leftover_;
  std::vector<double> steps_;
  double step_ = 0;
};

}  // namespace

Steps::Steps(const Subject& tested, const Basis& basis, Index size) {
  double largest = 1;
  double longest = 1;
  for (const Tensors* tensors : {&tested.x, &tested.outputs}) {
    for (const Tensor& tensor : *tensors) {
      largest = std::max(largest, static_cast<double>(tensor.size()));
      for (const Index length : tensor.shape()) longest = std::max(longest, static_cast<double>(length));
    }
  }
  terms = std::max(longest, largest / static_cast<double>(std::max<Index>(size, 1)));
  // Other oracles are not owed this much in advance: a long sum shows in their samples or in the reruns.
  const double of_sums = basis.kin != Kin::named ? 0
                                                 : std::max(model::steps_for_each_root * std::sqrt(largest),
                                                            model::steps_for_each_term * terms);
  const double of_positions =
      std::min(model::steps_for_each_position * longest, model::most_steps_for_positions);
  const DType precision = tested.precision();
  const double in_float32 = precision == DType::float64 ? 0 : epsilon(DType::float32) / 2;
  const double in_float64 =
      basis.kin == Kin::catalogue && basis.of_outputs ? model::float64_output_step : model::float64_step;
  const double own =
      precision == DType::float64 ? in_float64 : (precision == DType::float32 ? 0 : epsilon(precision) / 2);
  const double leeway = basis.kin == Kin::own ? model::own_leeway(precision) : 1;
  scatter =
      leeway * own + in_float32 * std::max({leeway * model::float32_scatter_steps, of_sums, of_positions});
  shared = own + in_float32 * std::max(model::float32_shared_steps, of_sums);
  if (basis.kin != Kin::named) shared = model::shared_leeway(precision) * scatter;
  tiny = smallest_normal(precision) *
         (precision == DType::float16
              ? epsilon(precision) * std::max(1.0, model::subnormal_loss * std::sqrt(terms))
              : model::flushed_normals);
}

Claims float_outputs_of(const Subject& subject, const Tensor& flat) {
  Claims parts;
  Index start = 0;
  for (const int k : subject.float_outputs()) {
    const Shape& shape = subject.outputs[k].shape();
    const Tensor part = shape.size() == flat.size() ? flat : narrow(flat, 0, start, shape.size());
    parts.emplace_back(part.viewed_as(shape), shape);
    start += shape.size();
  }
  return parts;
}

Claims results_at(const Subject& subject, const Point& point, const Tensor& weights) {
  return weights ? std::move(subject.gradients_near({point}, weights)[0])
                 : float_outputs_of(subject, subject.forward({point})[0]);
}

Tensors dense(const Claims& claims) {
  Tensors tensors;
  for (const Claim& claim : claims) tensors.push_back(claim.dense());
  return tensors;
}

Centre::Centre(const Subject& sampled, const Basis& its_basis, const Tensor& dy, std::vector<Rows> kept,
               const Claims& results)
    : subject(sampled),
      basis(its_basis),
      weights(dy),
      rows(std::move(kept)),
      values(rows_of(results)),
      natural_sizes(gradcheck::natural_sizes(sampled, dy, its_basis.kin)) {}

Tensors Centre::rows_of(const Claims& results) const {
  Tensors parts;
  for (const Claim& result : results) parts.push_back(rows[parts.size()].of(result));
  return parts;
}

double root_mean_square(std::span<const double> values) {
  const double largest = magnitudes_of(values).largest;
  double squares = 0;
  double count = 0;
  for (const double value : values) {
    if (value == 0 || !std::isfinite(value)) continue;
    squares += (value / largest) * (value / largest);
    ++count;
  }
  return count > 0 ? largest * std::sqrt(squares / count) : 0;
}

Tensor shaken(const Tensor& values, double size, std::uint64_t seed, bool moves_zeros) {
  Tensor moved = Tensor::uninitialised(values.shape());
  const std::span<const double> in = values.floats();
  const std::span<double> out = moved.writable_floats();
  for (Index i = 0; i < moved.size(); ++i) {
    const double share = size * (2 * unit_interval(random_bits(seed, i)) - 1);
    out[i] = in[i] == 0 && moves_zeros ? share * std::abs(size) : in[i] * (1 + share);
  }
  return moved.converted_to(values.dtype());
}

Point disturbed_point(const Subject& subject, double size, std::uint64_t seed) {
  Point point;
  for (int i = 0; i < std::ssize(subject.x); ++i) {
    if (has_floats(subject.x[i]))
      point.push_back(
          {i, {}, shaken(subject.x[i], size, random_bits(seed, i), std::ranges::count(subject.wrt, i) > 0)});
  }
  return point;
}

Tensors rounding_spread(const Subject& exact, const Tensor& weights, DType precision) {
  const Tensors centres = dense(weights ? exact.gradient(weights) : float_outputs_of(exact, exact.y));
  Tensors spreads;
  for (const Tensor& centre : centres) spreads.push_back(Tensor::zeros(centre.shape()));
  const double size = model::input_disturbance * model::disturbance(precision);
  for (std::uint64_t sample = 0; sample < model::spread_samples; ++sample) {
    const Tensors moved = dense(results_at(exact, disturbed_point(exact, size, sample),
                                           weights ? shaken(weights, size, ~sample) : Tensor()));
    for (std::size_t k = 0; k < moved.size(); ++k) spreads[k] = farther(spreads[k], moved[k], centres[k]);
  }
  return spreads;
}

DType inner_precision(const Subject& exact, std::uint64_t seed) {
  if (exact.precision() != DType::float64) return exact.precision();
  const std::span<const double> y = exact.y.floats();
  const double typical = root_mean_square(y);
  // For each output: 0 if it never moved, 1 if it did so smoothly, and 2 if roughly.
  std::vector<int> roughness(y.size());
  for (int sample = 0; sample < model::inner_dtype_samples; ++sample) {
    const Tensors moved =
        exact.forward({disturbed_point(exact, model::inner_dtype_disturbance, random_bits(seed, sample)),
                       disturbed_point(exact, -model::inner_dtype_disturbance, random_bits(seed, sample))});
    for (std::size_t j = 0; j < y.size(); ++j) {
      const double up = moved[0].floats()[j] - y[j];
      const double down = moved[1].floats()[j] - y[j];
      const bool is_rough = std::abs(up + down) > model::inner_dtype_noise * (std::abs(y[j]) + typical);
      if (std::isfinite(up + down) && (up != 0 || down != 0))
        roughness[j] = std::max(roughness[j], is_rough ? 2 : 1);
    }
  }
  return std::ranges::count(roughness, 2) > std::ranges::count(roughness, 1) ? DType::float32
                                                                             : DType::float64;
}

std::vector<Noise> sample_oracle(const Centre& centre, const Subject& tested, bool is_full,
                                 std::uint64_t seed) {
  NoiseSampler sampler(centre, tested, seed);
  const Index budget =
      centre.basis.kin == Kin::named ? model::noise_sample_elements : model::fewer_sample_elements;
  const Index count = std::clamp<Index>(budget / tested.size(), model::first_noise_samples,
                                        is_full ? model::full_noise_samples : model::first_noise_samples);
  for (Index sample = 0; sample < count; ++sample) {
    sampler.disturb_slightly();
    if (!is_full || sample % 2 != 0) continue;
    sampler.look_for_near_kinks();
    if (centre.weights) sampler.flip_signs_of_dy();
  }
  sampler.scale_each_input();
  return std::move(sampler.noises);
}

std::vector<Noise> sample_claims(const Centre& centre, std::uint64_t seed) {
  NoiseSampler sampler(centre, centre.subject, seed);
  for (int sample = 0; sample < model::claim_noise_samples; ++sample) {
    sampler.disturb_inputs(model::claim_disturbance_steps);
    if (centre.subject.precision() == DType::float32) sampler.add_own_rounding();
  }
  return std::move(sampler.noises);
}

/// Scaling an input changes the weighted outputs by about their own size. That change is spread over the
/// gradient's entries, as a sum of like signs or of random ones.
std::vector<double> natural_sizes(const Subject& exact, const Tensor& weights, Kin kin) {
  if (!weights) {
    double largest = 0;
    for (const Tensor& input : exact.x)
      largest = std::max(largest, has_floats(input) ? magnitudes_of(input.floats()).mean : 0);
    std::vector<double> sizes(exact.float_outputs().size(), std::min(largest, 1.0));
    return sizes;
  }
  const double weight = magnitudes_of(weights.floats()).mean;
  std::vector<double> sizes;
  for (int place = 0; place < exact.places(); ++place) {
    const Tensor& x = exact.input(place);
    const double ratio =
        static_cast<double>(exact.y.size()) / static_cast<double>(std::max<Index>(x.size(), 1));
    const double slope = exact.y_sizes.mean / std::max(magnitudes_of(x.floats()).mean, 1.0) *
                         std::min(ratio, std::sqrt(ratio));
    // A large output of a catalogue op may be mere offset, as in a + b.
    sizes.push_back(weight * (kin == Kin::catalogue ? std::min(slope, 1.0) : slope));
  }
  return sizes;
}

}  // namespace gradcheck
