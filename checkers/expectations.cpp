#include "checkers/expectations.h"

namespace gradcheck {
namespace {

/// The dtype that the spec's numbers went through. The builtin target computes in float64, but from rounded
/// inputs.
DType rounding_of(const Subject& subject) {
  DType precision = subject.checked().precision();
  for (const Tensor& output : subject.outputs)
    precision = output.is_float() ? less_precise(precision, output.dtype()) : precision;
  return less_precise(precision, subject.declared_accuracy);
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
    double bound =
        precision == DType::float64
            ? 1e-9 * (unit + std::abs(want))
            : (precision == DType::float32 ? 32 : 4) * eps * (std::abs(want) + mean) + 4 * eps * unit;
    if (!std::isfinite(want)) bound = 0;
    const double gap = std::abs(got - want);
    if (!(gap <= bound) && bound > 0 && precision != DType::float64)
      bound += std::min(4 * spread(i), 64 * bound);
    if (gap <= bound || (worst && !(gap > std::abs(worst->second.got - worst->second.expected)))) continue;
    worst = {i, {expected.shape().coordinates(i), got, want, bound}};
  }
  return worst;
}

}  // namespace

std::optional<Finding> check_expected_outputs(const Subject& subject, Verifier& verifier) {
  if (!subject.checked().expect.outputs) return std::nullopt;
  const Tensors& expected = *subject.checked().expect.outputs;
  Finding finding{.kind = FindingKind::wrong_forward,
                  .source = "the spec's expect",
                  .witness = witness_of({.layouts = subject.layouts})};
  if (expected.size() != subject.outputs.size()) {
    finding.message =
        fmt::format("there are {} outputs, but the spec expects {}", subject.outputs.size(), expected.size());
    return finding;
  }
  const DType precision = rounding_of(subject);
  Tensor spread;
  Index start = 0;
  for (int k = 0; k < std::ssize(expected);
       start += subject.outputs[k].is_float() ? subject.outputs[k].size() : 0, ++k) {
    const Tensor& got = subject.outputs[k];
    finding.output = k;
    if (!expected[k]) continue;
    if (got.shape() != expected[k].shape()) {
      finding.message =
          fmt::format("the output has shape {}, but the spec expects {}", got.shape(), expected[k].shape());
      finding.witness->shape = {k, expected[k].shape()};
      return finding;
    }
    const auto spread_at = [&](Index i) {
      if (!subject.checked().has_reference() || !got.is_float()) return 0.0;
      if (!spread) spread = verifier.make_reference(subject).output_spread(precision);
      return spread.floats()[start + i];
    };
    const auto worst = worst_entry(
        expected[k], [&](Index i) { return got.at(i); }, got.is_float() ? precision : DType::float64,
        got.is_float() ? 1 : 0, spread_at);
    if (!worst) continue;
    finding.entry = worst->second;
    finding.witness->terms = {{k, worst->first}};
    finding.witness->low = worst->second.expected - worst->second.bound;
    finding.witness->high = worst->second.expected + worst->second.bound;
    return finding;
  }
  return std::nullopt;
}

Assessment check_expected_gradients(const Subject& subject, const Trial& given, Verifier& verifier) {
  const Case& checked = subject.checked();
  const DType precision = rounding_of(subject);
  Assessment result;
  Tensors spreads;
  for (int place = 0; place < subject.places(); ++place) {
    const auto expected = checked.expect.gradients.find(subject.wrt[place]);
    if (expected == checked.expect.gradients.end()) continue;
    const auto spread_at = [&](Index i) {
      if (!checked.has_reference()) return 0.0;
      if (spreads.empty())
        spreads = verifier.make_reference(subject).gradient_spread(given.weights, precision);
      return spreads[place].floats()[i];
    };
    // With no other check behind it, a tiny gradient must not pass for being tiny.
    const double largest = magnitudes_of(expected->second.floats()).largest;
    const double unit = checked.numeric || largest == 0 ? 1 : std::min(1.0, largest);
    const Claim& claim = given.claims[place];
    const auto worst = worst_entry(
        expected->second, [&](Index i) { return claim.at(i); }, precision, unit, spread_at);
    if (!checked.numeric)
      result.limit_resolution({precision == DType::float64 ? 4e-9 : 128 * epsilon(precision)});
    if (!worst) continue;
    Finding finding = subject.wrong_entry({{place, worst->first}}, given.weights, worst->second.got,
                                          worst->second.expected, worst->second.bound);
    finding.source = "the spec's expect";
    if (claim.is_absent()) finding.kind = FindingKind::missing_gradient;
    result.findings.push_back(std::move(finding));
  }
  return result;
}

}  // namespace gradcheck
