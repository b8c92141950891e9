// Values that the op need not make sense of, and values that the spec says it must.
#include <fmt/ranges.h>

#include <cmath>

#include "checkers/layers/layers.h"

namespace gradcheck {
namespace {

bool is_declared(const Case& checked, int input) {
  const InputTraits traits = checked.traits_of(input);
  return traits.domain || (traits.range && lies_in(checked.inputs[input], *traits.range));
}

/// Whether the entry is a number once the inputs that have a range are moved into it, which leaves the others
/// without blame.
bool comes_of_declared_inputs(const Case& checked, const Subject& subject, Index flat) {
  if (std::ranges::all_of(checked.float_inputs(), [&](int input) { return is_declared(checked, input); }))
    return true;
  for (const double share : {0.5, 0.25, 0.75}) {
    Point point;
    for (const int input : checked.float_inputs()) {
      const InputTraits traits = checked.traits_of(input);
      const Tensor& old = checked.inputs[input];
      if (traits.range && !traits.domain)
        point.push_back(
            {input,
             {},
             Tensor::filled(old.shape(), std::lerp(traits.range->first, traits.range->second, share))
                 .converted_to(old.dtype())});
    }
    if (!point.empty() && !std::isnan(subject.forward({point})[0].floats()[flat])) return true;
  }
  return false;
}

/// Those that have the entry's own position, where an input is shaped like the output, and else their ends.
std::string values_behind(const Case& checked, const Tensor& output, Index index) {
  std::vector<std::string> parts;
  for (const int input : checked.float_inputs()) {
    const Tensor& values = checked.inputs[input];
    const std::string& name = checked.input_names[input];
    if (values.size() == 0) continue;
    const auto [low, high] = std::ranges::minmax(values.floats());
    parts.push_back(values.shape() == output.shape()
                        ? fmt::format("{}{} = {:.6g}", name, bracketed(values.shape().coordinates(index)),
                                      values.at(index))
                        : fmt::format("{} is from {:.6g} to {:.6g}", name, low, high));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

Assessment check_declared_values(CaseCheck& check) {
  const Case& checked = check.checked;
  const Subject& subject = *check.subject;
  if (subject.y_sizes.all_finite || checked.has_reference() || !subject.info().runs_users_op(checked))
    return {};
  const std::vector<int> floats = checked.float_inputs();
  const std::span<const double> y = subject.y.floats();
  const Index flat = std::ranges::find_if(y, [](double v) { return std::isnan(v); }) - y.begin();
  if (flat == std::ssize(y) ||
      std::ranges::none_of(floats, [&](int input) { return is_declared(checked, input); }) ||
      !std::ranges::all_of(
          floats, [&](int input) { return magnitudes_of(checked.inputs[input].floats()).all_finite; }) ||
      !comes_of_declared_inputs(checked, subject, flat))
    return {};
  const Term entry = subject.output_entry(flat);
  const Tensor& output = subject.outputs[entry.tensor];
  Finding finding{.kind = FindingKind::wrong_forward,
                  .message = fmt::format("y{} is NaN for inputs that the spec's range or domain allows: {}",
                                         bracketed(output.shape().coordinates(entry.index)),
                                         values_behind(checked, output, entry.index)),
                  .output = entry.tensor,
                  .mistake = Mistake::undefined_inside,
                  .witness = witness_of({})};
  finding.witness->terms = {entry};
  finding.witness->low = -largest_finite(DType::float64);
  finding.witness->high = largest_finite(DType::float64);
  return Assessment::of(std::move(finding));
}

Assessment check_survival(CaseCheck& check) {
  const Case& checked = check.checked;
  Request request{.is_tentative = true};
  request.queries = {Query()};
  try {
    Answer answer = std::move(check.session.run(checked, request)[0]);
    check.was_refused = answer.failure.has_value();
    if (!answer.failure && !checked.wrt.empty()) {
      request.mode = Mode::pullback;
      request.wrt = checked.wrt;
      for (const Tensor& output : answer.outputs)
        request.queries[0].dys.push_back(output.is_float() ? Tensor::filled(output.shape(), 1, output.dtype())
                                                           : Tensor());
      answer = std::move(check.session.run(checked, request)[0]);
    }
    // The sizes of a far member are the family's, so the op must take them.
    if (answer.failure && checked.far && answer.failure->kind != Failure::Kind::no_gradient)
      return assess({*answer.failure, witness_of(request)});
  } catch (const CutShort& mishap) {
    if (!checked.far || !mishap.lost || !mishap.lost->timed_out) throw;
    return {.doubt = "the op did not finish on a table this large; raise --timeout"};
  }
  return {.notes = {"only a crash, a hang or a stray access would have failed"}};
}

}  // namespace gradcheck
