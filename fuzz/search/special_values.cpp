#include "fuzz/search/special_values.h"

#include <algorithm>
#include <cmath>

#include "checkers/case/family/size_family.h"
#include "checkers/case/reference.h"
#include "ops/kernels/linalg.h"

namespace gradcheck {
namespace {

enum class Special { zeros, ones, ties, overflow, masked_row, identity, repeated_singular_values };

/// Just past where exp(x) or exp(2x) leaves the dtype, on either side.
double overflow_point(DType dtype, Draw& draw) {
  const double edge = std::log(largest_finite(dtype));
  const double far = draw.pick({edge, edge, edge / 2, -std::log(smallest_normal(dtype) * epsilon(dtype))});
  return draw.pick({1.0, -1.0}) * (std::ceil(far) + 0.5);
}

/// One element, a row, about half of them, or all.
void scatter(Tensor& input, Index row_length, double value, Draw& draw) {
  const Index extent = draw.below(4);
  const Index chosen = draw.below(input.size());
  for (Index i = 0; i < input.size(); ++i) {
    if (i == chosen || (extent == 1 && i / row_length == chosen / row_length) ||
        (extent == 2 && draw.one_in(2)) || extent == 3)
      input.writable_floats()[i] = value;
  }
}

Tensor diagonal_matrices(const Tensor& like, const InputTraits& traits, double last_value) {
  const Shape shape = traits.shape_of(like);
  const Index rows = shape[shape.rank() - 2];
  const Index columns = shape.last();
  Tensor matrices = Tensor::zeros(like.shape());
  for (Index i = 0; i < shape.size(); ++i) {
    if (i % columns == i / columns % rows)
      matrices.writable_floats()[traits.is_complex ? 2 * i : i] = i % columns > 1 ? last_value : 1;
  }
  return matrices;
}

/// Nothing if the tensor cannot have such values.
Tensor with_special(Special special, const Tensor& input, const InputTraits& traits, Draw& draw) {
  const Shape shape = traits.shape_of(input);
  const Index row_length = shape.rank() == 0 ? input.size() : input.size() / shape.size(0, shape.rank() - 1);
  Tensor values = input.copy();
  const Index row_start = draw.below(input.size() / row_length) * row_length;
  if (!input.is_float()) {
    if (special != Special::masked_row || input.dtype() != DType::boolean) return {};
    // Either value may be the one that masks.
    const Index value = draw.below(2);
    std::ranges::fill(values.writable_integers().subspan((row_start + row_length) % input.size(), row_length),
                      1 - value);
    std::ranges::fill(values.writable_integers().subspan(row_start, row_length), value);
    return values;
  }
  switch (special) {
    case Special::zeros:
    case Special::ones:
      scatter(values, row_length, special == Special::zeros ? 0 : draw.pick({1.0, 1.0, -1.0}), draw);
      return values;
    case Special::ties: scatter(values, row_length, input.at(row_start), draw); return values;
    case Special::overflow:
      scatter(values, row_length, overflow_point(input.dtype(), draw), draw);
      return values;
    case Special::masked_row:
      if (shape.rank() < 2 || traits.is_complex) return {};
      std::ranges::fill(values.writable_floats().subspan(row_start, row_length), -infinity);
      return values;
    default:
      if (shape.rank() < 2) return {};
      if (special == Special::identity) return diagonal_matrices(input, traits, 1);
      if (traits.is_complex || traits.domain) return diagonal_matrices(input, traits, 2);
      const Shape square = shape.with(shape.rank() - 1, shape[shape.rank() - 2]);
      constexpr Index most_rows = 16;
      if (square.last() > most_rows) return diagonal_matrices(input, traits, 2);
      const Tensor free =
          generate_values(Tensor::placeholder(square, DType::float64), {}, ValueStyle::plain, draw);
      return matmul(InputTraits{.domain = InputDomain::orthogonal}.moved_into_domain(free),
                    diagonal_matrices(input, traits, 2));
  }
}

/// Where the values must stay, if anywhere.
std::optional<std::pair<double, double>> bounds_of(const Tensor& input, const InputTraits& traits) {
  if (!input.is_float() || traits.range || traits.is_drawn || traits.domain) return traits.range;
  // Given data of one sign may be all that the op takes.
  const auto [low, high] = std::ranges::minmax(input.floats());
  return low < 0 && high > 0 ? std::nullopt : std::optional(std::pair(low, high));
}

bool plant(Special special, Case& changed, Draw& draw) {
  using enum Special;
  const bool has_mask = std::ranges::count(changed.inputs, DType::boolean, &Tensor::dtype) > 0;
  const ValueRules rules = input_rules(changed);
  const bool takes_all = draw.one_in(3);
  const Index first = draw.below(std::ssize(changed.inputs));
  bool has_changed = false;
  for (Index k = 0; k < std::ssize(changed.inputs) && (takes_all || !has_changed); ++k) {
    const Index i = (first + k) % std::ssize(changed.inputs);
    Tensor& input = changed.inputs[i];
    const InputTraits traits = changed.traits_of(i);
    const SizeFamily::Generated* const rule =
        changed.membership ? changed.membership->family->rule_for(changed, i) : nullptr;
    const bool is_fixed = changed.membership && (rule == nullptr || rule->has_data);
    // The catalogue says which of its inputs are limited, and which take extremes.
    const bool is_extreme = special == overflow || special == masked_row;
    const bool is_ruled_out =
        changed.has_reference() &&
        (special == masked_row || !(rules[i].domain.extremes || (rules[i].input.empty() && !is_extreme)));
    if (input.size() == 0 || is_fixed || is_ruled_out ||
        (special == masked_row && has_mask && input.is_float()))
      continue;
    Tensor values = with_special(special, input, traits, draw);
    if (values) values = values.converted_to(input.dtype());
    const auto limits = bounds_of(input, traits);
    if (!values || (limits && !lies_in(values, *limits)) || !traits.is_in_domain(values)) continue;
    input = values;
    has_changed = true;
  }
  return has_changed;
}

}  // namespace

bool plant_special_values(Case& changed, std::uint64_t turn, Draw& draw) {
  using enum Special;
  constexpr std::array order{
      zeros, overflow, masked_row, identity, ties, overflow, zeros, ones, repeated_singular_values};
  for (std::size_t k = 0; k < order.size() && !changed.inputs.empty() && !changed.may_be_refused; ++k)
    changed.may_be_refused = plant(order[(turn + k) % order.size()], changed, draw);
  return changed.may_be_refused;
}

}  // namespace gradcheck
