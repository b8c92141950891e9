#include "ops/values.h"

#include <cmath>
#include <set>

#include "ops/error.h"
#include "ops/parallel.h"
#include "ops/vectorise.h"

namespace gradcheck {
namespace {

GRADCHECK_VECTORISED void fill_uniform(double* out, Index first, Index last, double low, double high,
                                       std::uint64_t seed) {
  for (Index i = first; i < last; ++i) {
    const double share = unit_interval(random_bits(seed, i));
    out[i] = low * (1 - share) + high * share;
  }
}

void apply_style(std::span<double> values, const Domain& domain, ValueStyle style, Random& random) {
  const bool holds_zero = domain.low <= 0 && domain.high >= 0 && domain.gap == 0;
  if (style == ValueStyle::zeros && holds_zero) {
    const std::uint64_t rarity = 1 + random.below(3);
    for (double& v : values) {
      if (domain.exponents) v = static_cast<double>(random.below(4));
      if (random.below(rarity) == 0) v = 0;
    }
  } else if (style == ValueStyle::ties) {
    // The same few values in every input, so that inputs tie with each other too.
    std::vector<double> pool{1, -1, 0.5};
    std::erase_if(pool, [&](double v) { return v < domain.low || v > domain.high; });
    if (pool.empty()) return;
    const std::uint64_t kinds = 1 + random.below(pool.size());
    for (double& v : values) v = pool[random.below(kinds)];
  } else if (style == ValueStyle::extreme && domain.extremes) {
    constexpr std::array<double, 6> offsets{1000, -1000, 100, -100, 0, 0};
    for (double& v : values) v += offsets[random.below(offsets.size())];
  }
}

void shape_matrices(Tensor& tensor, const Domain& domain, ValueStyle style, Random& random) {
  if (tensor.rank() < 2 || tensor.size() == 0) return;
  const Index n = tensor.shape().last();
  if (tensor.shape()[tensor.rank() - 2] != n) return;
  const bool singular = domain.may_be_singular && (style == ValueStyle::zeros || style == ValueStyle::ties);
  for (Index at = 0; at < tensor.size(); at += n * n) {
    double* const matrix = &tensor.writable_floats()[at];

    // One dominant entry in each row and column; off the diagonal, it forces pivoting.
    const auto turn = static_cast<Index>(random.below(n));
    for (Index i = 0; i < n * n; ++i) matrix[i] /= 2 * static_cast<double>(n);
    for (Index row = 0; row < n; ++row) {
      double& pivot = matrix[row * n + (row + turn) % n];
      pivot += std::copysign(1.25, pivot);
    }
    // One rank short: any less, and the gradient of det would be nothing but rounding.
    for (Index i = 0; singular && i < n; ++i)
      matrix[(n - 1) * n + i] = style == ValueStyle::ties && n > 1 ? matrix[i] : 0;
  }
}

Tensor generate_floats(const Tensor& placeholder, const Domain& domain, ValueStyle style, Draw& draw) {
  Random random(draw.seed());
  const std::uint64_t seed = random.bits();
  Tensor tensor = Tensor::uninitialised(placeholder.shape());
  const std::span<double> values = tensor.writable_floats();
  parallel_chunks(tensor.size(), chunk_elements, [&](Index first, Index last) {
    fill_uniform(values.data(), first, last, domain.low, domain.high, seed);
  });
  if (domain.gap > 0) {
    for (double& v : values) v = std::abs(v) < domain.gap ? v + std::copysign(domain.gap, v) : v;
  }
  if (domain.invertible) {
    shape_matrices(tensor, domain, style, random);
  } else {
    apply_style(values, domain, style, random);
  }
  return placeholder.dtype() == DType::float64 ? std::move(tensor) : tensor.converted_to(placeholder.dtype());
}

void make_distinct(std::span<Index> values, const Shape& bounds) {
  const int depth = bounds.rank();
  const Index room = bounds.size();
  require(std::ssize(values) / depth <= room, "{} distinct indices do not fit in {}",
          std::ssize(values) / depth, bounds);
  std::set<Index> taken;
  for (Index at = 0; at + depth <= std::ssize(values); at += depth) {
    Index flat = 0;
    for (int axis = 0; axis < depth; ++axis) flat = flat * bounds[axis] + values[at + axis];
    while (!taken.insert(flat).second) flat = (flat + 1) % room;
    std::ranges::copy(bounds.coordinates(flat), &values[at]);
  }
}

Tensor generate_indices(const Tensor& placeholder, const ValueRule& rule, ValueStyle style, Draw& draw) {
  Tensor tensor = Tensor::zeros(placeholder.shape(), placeholder.dtype());
  const std::span<Index> values = tensor.writable_integers();
  const Shape& bounds = *rule.bounds;
  const int depth = bounds.rank();
  if (depth == 0) return tensor;
  const Index most = limits_of(placeholder.dtype()).second;
  for (Index i = 0; i < tensor.size(); ++i) {
    values[i] = draw.below(std::min(most, bounds[static_cast<int>(i % depth)]));
  }
  const Index tuples = tensor.size() / depth;
  if (rule.distinct) {
    make_distinct(values, bounds);
  } else if (tuples > 1 && (tuples > 2 || style == ValueStyle::ties)) {
    const Index source = draw.below(tuples - 1);
    std::copy_n(&values[source * depth], depth, &values[(tuples - 1) * depth]);
  }
  if (rule.may_be_negative && (bounds[0] == 0 || style == ValueStyle::extreme)) {
    for (Index& id : values) id = bounds[0] == 0 || draw.one_in(3) ? -1 : id;
  }
  if (rule.sorted) std::ranges::sort(values);
  if (rule.starts_at_zero && !values.empty()) values[0] = 0;
  return tensor;
}

}  // namespace

Tensor generate_values(const Tensor& placeholder, const ValueRule& rule, ValueStyle style, Draw& draw) {
  if (placeholder.is_float()) return generate_floats(placeholder, rule.domain, style, draw);
  if (rule.bounds) return generate_indices(placeholder, rule, style, draw);
  require(placeholder.dtype() == DType::boolean || placeholder.size() == 0,
          "nothing says which integers are valid here; give \"data\" or a \"range\"");
  Tensor mask = Tensor::uninitialised(placeholder.shape(), placeholder.dtype());
  for (Index& value : mask.writable_integers()) value = 1 - draw.below(2);
  return mask;
}

}  // namespace gradcheck
