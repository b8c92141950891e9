// What a spec's `expect` demands, checked to the rounding of the dtype.
#include "checkers/function/on_domains.h"
#include "checkers/layers/layers.h"

namespace gradcheck {
namespace {

/// The dtype that the spec's numbers went through. The builtin target computes in float64, but from rounded
/// inputs.
DType rounding_of(const CaseCheck& check) {
  DType precision = check.checked.precision();
  for (const Tensor& output : check.subject->outputs)
    precision = output.is_float() ? less_precise(precision, output.dtype()) : precision;
  return less_precise(precision, check.accuracy);
}

/// Finds the entry that is furthest off. `spread` says how much an ill-conditioned entry magnifies rounding.
template <class Got, class Spread>
std::optional<std::pair<Index, Mismatch>> worst_entry(const Tensor& expected, const Got& got_at,
                                                      DType precision, double unit, const Spread& spread) {
  const double eps = epsilon(precision);
  const double mean = expected.is_float() ? magnitudes_of(expected.floats()).mean : 0;
  std::optional<std::pair<Index, Mismatch>> worst;
  for (Index i = 0; i < expected.size(); ++i) {
    const double want = expected.at(i);
    const double got = got_at(i);
    const bool saturated = std::isinf(want) && std::abs(got) == largest_finite(precision) && got * want > 0;
    if (got == want || saturated || (std::isnan(got) && std::isnan(want))) continue;
    double bound = precision == DType::float64
                       ? model::expected_share * (unit + std::abs(want))
                       : model::narrow_roundings(precision) * eps * (std::abs(want) + mean) +
                             model::expected_absolute_roundings * eps * unit;
    if (!std::isfinite(want)) bound = 0;
    const double gap = std::abs(got - want);
    if (!(gap <= bound) && bound > 0 && precision != DType::float64)
      bound += std::min(model::spread_margin * spread(i), model::expected_widening * bound);
    if (gap <= bound || (worst && !(gap > std::abs(worst->second.got - worst->second.expected)))) continue;
    worst = {i, {expected.shape().coordinates(i), got, want, bound}};
  }
  return worst;
}

}  // namespace

Assessment check_expected_outputs(CaseCheck& check) {
  if (!check.checked.expect.outputs) return {};
  const Subject& subject = *check.subject;
  const Tensors& expected = *check.checked.expect.outputs;
  const std::string source = "the spec's expect";
  const auto wrong_shape = [&](int output, std::optional<Shape> wanted, std::string message) {
    Finding finding = wrong_output_shape(subject, output, std::move(wanted), std::move(message));
    finding.source = source;
    return Assessment::of(std::move(finding));
  };
  if (expected.size() != subject.outputs.size()) {
    return wrong_shape(0, std::nullopt,
                       fmt::format("there are {} outputs, but the spec expects {}", subject.outputs.size(),
                                   expected.size()));
  }
  const DType precision = rounding_of(check);
  Tensors spreads;
  for (int k = 0, floats = 0; k < std::ssize(expected);
       floats += subject.outputs[k].is_float() ? 1 : 0, ++k) {
    const Tensor& got = subject.outputs[k];
    if (!expected[k]) continue;
    if (got.shape() != expected[k].shape()) {
      return wrong_shape(
          k, expected[k].shape(),
          fmt::format("the output has shape {}, but the spec expects {}", got.shape(), expected[k].shape()));
    }
    const auto spread_at = [&](Index i) {
      if (!check.checked.has_reference() || !got.is_float()) return 0.0;
      if (spreads.empty()) spreads = rounding_spread(check.values.in_library(subject), {}, precision);
      return spreads[floats].floats()[i];
    };
    const auto worst = worst_entry(
        expected[k], [&](Index i) { return got.at(i); }, got.is_float() ? precision : DType::float64,
        got.is_float() ? 1 : 0, spread_at);
    if (worst) return Assessment::of(wrong_output(subject, {k, worst->first}, worst->second, source));
  }
  return {};
}

Assessment check_expected_gradients(CaseCheck& check) {
  if (!check.given) return {};
  const Subject& subject = *check.subject;
  const Trial& given = *check.given;
  const Case& checked = check.checked;
  const DType precision = rounding_of(check);
  Assessment result;
  Tensors spreads;
  for (int place = 0; place < subject.places(); ++place) {
    const auto expected = checked.expect.gradients.find(subject.wrt[place]);
    if (expected == checked.expect.gradients.end()) continue;
    const auto spread_at = [&](Index i) {
      if (!checked.has_reference()) return 0.0;
      if (spreads.empty())
        spreads = rounding_spread(check.values.in_library(subject), given.weights, precision);
      return spreads[place].floats()[i];
    };
    const Tensor wanted = along_domain(checked, expected->first, expected->second);
    // With no other check behind it, a tiny gradient must not pass for being tiny.
    const double largest = magnitudes_of(wanted.floats()).largest;
    const double unit = checked.numeric || largest == 0 ? 1 : std::min(1.0, largest);
    const Claim& claim = given.claims[place];
    const auto worst = worst_entry(
        wanted, [&](Index i) { return claim.at(i); }, precision, unit, spread_at);
    if (!checked.numeric)
      result.limit_resolution({model::bounds_to_report * model::allowance(precision, model::expected_share)});
    if (!worst) continue;
    Finding finding = wrong_entry(subject, {{place, worst->first}}, given.weights, worst->second.got,
                                  worst->second.expected, worst->second.bound);
    finding.source = "the spec's expect";
    if (claim.is_absent()) finding.kind = FindingKind::missing_gradient;
    result.findings.push_back(std::move(finding));
  }
  return result;
}

}  // namespace gradcheck
