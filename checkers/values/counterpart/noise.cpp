#include "checkers/values/counterpart/noise.h"

#include <cmath>

#include "checkers/values/counterpart/numbers.h"
#include "ops/kernels/arithmetic.h"
#include "ops/random.h"

namespace gradcheck {
namespace {

bool has_floats(const Tensor& tensor) { return tensor && tensor.is_float(); }

Tensor finite_difference(const Tensor& a, const Tensor& b, double factor) {
  return zip(a, b, [factor](double left, double right) {
    return std::isfinite(left - right) ? (left - right) * factor : 0;
  });
}

class NoiseSampler {
 public:
  NoiseSampler(const Centre& centre, const Subject& tested, std::uint64_t seed)
      : noises(centre.values.size()), centre_(centre), random_(seed) {
    for (std::size_t k = 0; k < noises.size(); ++k) {
      steps_.push_back(Steps(tested, centre.values[k].size()).scatter);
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

  void look_for_near_kinks() {
    const Tensors moved = run(centre_, model::near_kink_steps * step_, random_.bits());
    for (std::size_t k = 0; k < noises.size(); ++k) {
      Tensor& farthest = noises[k].farthest;
      if (!farthest) farthest = Tensor::zeros(moved[k].shape());
      farthest = zip(farthest, finite_difference(moved[k], centre_.values[k], 1),
                     [](double a, double b) { return std::max(a, std::abs(b)); });
    }
  }

  void disturb_slightly(DType inner) {
    std::vector<Differences> found = differences_around(centre_, inner);
    for (std::size_t k = 0; k < noises.size(); ++k) {
      noises[k].of_inputs.push_back(std::move(found[k].first));
      noises[k].inner.push_back(std::move(found[k].second));
      for (const Index i : found[k].jumps) noises[k].is_on_kink[i] = true;
    }
  }

  void flip_signs_of_dy(DType inner) {
    Centre flipped = centre_;
    flipped.weights = centre_.weights.copy();
    for (double& weight : flipped.weights.writable_floats()) weight *= random_.below(2) == 0 ? 1 : -1;
    flipped.values = centre_.evaluate({}, flipped.weights);
    if (flipped.values.empty()) return;
    std::vector<Differences> found = differences_around(flipped, inner);
    for (std::size_t k = 0; k < noises.size(); ++k)
      noises[k].inner_for_any_dy.push_back(std::move(found[k].second));
  }

  void scale_each_input() {
    const Tensors& x = centre_.subject.x;
    for (int i = 0, left = model::scaled_inputs; i < std::ssize(x) && left > 0; ++i) {
      if (!has_floats(x[i])) continue;
      --left;
      const Tensor scaled = map(x[i], [](double v) { return v * (1 - model::constant_disturbance); });
      const Tensors moved = centre_.evaluate({{i, {}, scaled.converted_to(x[i].dtype())}}, centre_.weights);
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

  std::vector<Differences> differences_around(const Centre& centre, DType inner) {
    const std::uint64_t seed = random_.bits();
    const Tensors ahead = run(centre, model::inner_disturbance(inner), seed);
    const Tensors behind = run(centre, -model::inner_disturbance(inner), seed);
    std::vector<Differences> all;
    for (std::size_t k = 0; k < noises.size(); ++k) {
      const Tensor& middle = centre.values[k];
      const double typical = std::max(root_mean_square(middle.floats()), centre.natural_sizes[k]);
      const double of_first = steps_[k] / (2 * model::inner_disturbance(inner));
      // A second difference has six times the variance of one value.
      const double of_second = steps_[k] / (epsilon(inner) / 2) / std::sqrt(6.0);
      Differences found{Tensor::zeros(middle.shape()), Tensor::zeros(middle.shape()), {}};
      const std::span<const double> at = middle.floats();
      const std::span<const double> above = ahead[k].floats();
      const std::span<const double> below = behind[k].floats();
      const std::span<double> first = found.first.writable_floats();
      const std::span<double> second = found.second.writable_floats();
      for (Index i = 0; i < middle.size(); ++i) {
        const double up = above[i] - at[i];
        const double down = below[i] - at[i];
        const double jump = model::inner_jump(inner) * (std::abs(at[i]) + typical);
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
  static Tensors run(const Centre& centre, double size, std::uint64_t seed) {
    // A loss's dy would scale all entries alike, which the allowance for rounded constants covers.
    const Tensor weights =
        centre.weights && centre.weights.size() > 1 ? shaken(centre.weights, size, ~seed) : centre.weights;
    Tensors moved = centre.evaluate(disturbed_point(centre.subject, size, seed), weights);
    if (moved.empty() && weights) moved = centre.evaluate({}, weights);
    return moved.empty() ? centre.values : moved;
  }

  const Centre& centre_;
  Random random_;
  std::vector<double> steps_;
  double step_ = 0;
};

}  // namespace

Steps::Steps(const Subject& tested, Index size) {
  double largest = 1;
  double longest = 1;
  for (const Tensors* tensors : {&tested.x, &tested.outputs}) {
    for (const Tensor& tensor : *tensors) {
      largest = std::max(largest, static_cast<double>(tensor.size()));
      for (const Index length : tensor.shape()) longest = std::max(longest, static_cast<double>(length));
    }
  }
  terms = std::max(longest, largest / static_cast<double>(std::max<Index>(size, 1)));
  const double of_sums =
      std::max(model::steps_for_each_root * std::sqrt(largest), model::steps_for_each_term * terms);
  const double of_positions =
      std::min(model::steps_for_each_position * longest, model::most_steps_for_positions);
  const DType precision = tested.precision();
  const double in_float32 = precision == DType::float64 ? 0 : epsilon(DType::float32) / 2;
  const double own =
      (precision == DType::float64 ? model::float64_step
                                   : (precision == DType::float32 ? 0 : epsilon(precision) / 2)) +
      model::accuracy_margin / model::entry_deviations * tested.rounding.accuracy;
  scatter = own + in_float32 * std::max({model::float32_scatter_steps, of_sums, of_positions});
  shared = own + in_float32 * std::max(model::float32_shared_steps, of_sums);
  tiny = smallest_normal(precision) *
         (precision == DType::float16
              ? epsilon(precision) * std::max(1.0, model::subnormal_loss * std::sqrt(terms))
              : model::flushed_normals);
}

Tensors float_outputs_of(const Subject& subject, const Tensor& flat) {
  Tensors parts;
  Index start = 0;
  for (const int k : subject.float_outputs()) {
    Tensor& part = parts.emplace_back(Tensor::uninitialised(subject.outputs[k].shape()));
    std::ranges::copy(flat.floats().subspan(start, part.size()), part.writable_floats().begin());
    start += part.size();
  }
  return parts;
}

Tensors dense(const Claims& claims) {
  Tensors tensors;
  for (const Claim& claim : claims) tensors.push_back(claim.dense());
  return tensors;
}

Evaluate outputs_at(const Subject& subject) {
  return [&subject](const Point& point, const Tensor& /*weights*/) {
    return float_outputs_of(subject, subject.forward({point})[0]);
  };
}

Evaluate gradients_at(const Subject& subject) {
  return [&subject](const Point& point, const Tensor& weights) {
    return dense(subject.gradients_near({point}, weights)[0]);
  };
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

std::vector<Noise> sample_reference(const Centre& centre, const Subject& tested, DType inner, bool is_full,
                                    std::uint64_t seed) {
  NoiseSampler sampler(centre, tested, seed);
  const Index count =
      std::clamp<Index>(model::noise_sample_elements / tested.size(), model::first_noise_samples,
                        is_full ? model::full_noise_samples : model::first_noise_samples);
  for (Index sample = 0; sample < count; ++sample) {
    sampler.disturb_slightly(inner);
    if (!is_full || sample % 2 != 0) continue;
    sampler.look_for_near_kinks();
    if (centre.weights) sampler.flip_signs_of_dy(inner);
  }
  sampler.scale_each_input();
  return std::move(sampler.noises);
}

std::vector<Noise> sample_claims(const Centre& centre, std::uint64_t seed) {
  NoiseSampler sampler(centre, centre.subject, seed);
  for (int sample = 0; sample < model::claim_noise_samples; ++sample)
    sampler.disturb_inputs(model::claim_disturbance_steps);
  return std::move(sampler.noises);
}

std::vector<double> natural_output_sizes(const Subject& exact) {
  double largest = 0;
  for (const Tensor& input : exact.x)
    largest = std::max(largest, has_floats(input) ? root_mean_square(input.floats()) : 0);
  std::vector<double> sizes(exact.float_outputs().size(), std::min(largest, 1.0));
  return sizes;
}

/// Scaling an input changes the weighted outputs by about their own size. That change is spread over the
/// gradient's entries, as a sum of like signs or of random ones.
std::vector<double> natural_gradient_sizes(const Subject& exact, const Tensor& weights) {
  const double weighted = magnitudes_of(weights.floats()).mean * root_mean_square(exact.y.floats());
  std::vector<double> sizes;
  for (int place = 0; place < exact.places(); ++place) {
    const Tensor& x = exact.input(place);
    const double ratio =
        static_cast<double>(exact.y.size()) / static_cast<double>(std::max<Index>(x.size(), 1));
    sizes.push_back(weighted / std::max(root_mean_square(x.floats()), 1.0) *
                    std::min(ratio, std::sqrt(ratio)));
  }
  return sizes;
}

}  // namespace gradcheck
