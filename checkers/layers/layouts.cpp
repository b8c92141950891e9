#include "checkers/function/on_target.h"
#include "checkers/layers/variations.h"

namespace gradcheck {
namespace {

Assessment check_layout(CaseCheck& check, const Layouts& layouts, const Trial& plain, bool may_refuse) {
  const Subject& subject = *check.subject;
  const Subject variant = called_with(subject, [layouts](Request& request) { request.layouts = layouts; });
  if (!layouts.inputs.empty()) {
    if (!may_refuse) outputs_of(*variant.function);
    const Tensor outputs = variant.forward({Point()})[0];
    const std::optional<Index> flat = find_output_difference(subject, outputs);
    if (flat && may_refuse && std::ranges::all_of(outputs.floats(), [](double v) { return std::isnan(v); }))
      return {.notes = {"the forward pass refuses inputs that are not contiguous"}};
    // Random numbers are drawn in the order of memory. A narrow loss may hardly show that.
    if ((flat || (subject.precision() > DType::float32 && !identical(outputs, subject.y))) &&
        is_random(subject))
      return {.findings = verify_by_itself(check, variant),
              .notes = {"the op's random numbers change with the layout"}};
    if (flat && is_gross(check, outputs, *flat)) {
      // A kernel that ignores strides has a gradient which does not fit what it read. That of as_strided
      // does.
      if (check.checked.has_reference() ||
          !attempt([&] { return Assessment{verify_by_itself(check, variant)}; }).passed())
        return Assessment::of(changed_output(subject, variant, outputs, *flat));
      return {.notes = {"the outputs change with the inputs' strides, and the gradient follows them"}};
    }
  }
  return verify_if_different(check, variant, plain);
}

}  // namespace

bool have_view(const Tensors& tensors, Layout layout) {
  return std::ranges::any_of(tensors, [&](const Tensor& tensor) {
    return tensor.size() > 1 && (layout != Layout::transposed || tensor.rank() > 1);
  });
}

Assessment check_layouts(CaseCheck& check) {
  const Subject& subject = *check.subject;
  Assessment result;
  if (!subject.info().has_layouts || check.skips(Way::layout)) return result;
  const auto vary = [&](const Layouts& layouts, const std::string& when, const Trial& plain,
                        bool may_refuse = true) {
    if (result.ends_the_check()) return;
    Assessment found = under({}, when, [&] { return check_layout(check, layouts, plain, may_refuse); });
    for (Finding& finding : found.findings)
      finding.diagnosis =
          fmt::format("right for contiguous memory, but not when {}: the kernel ignores strides", when);
    result.absorb(std::move(found));
  };
  if (!check.checked.layouts.all_contiguous()) {
    const std::string when = "the tensors have the spec's layouts";
    vary(check.checked.layouts, when, check.base, false);
    if (check.given) vary(check.checked.layouts, when, *check.given, false);
  }
  for (const Layout layout : {Layout::transposed, Layout::strided}) {
    if (have_view(subject.outputs, layout))
      vary({{}, std::vector(subject.outputs.size(), layout)}, fmt::format("dy is {}", name_of(layout)),
           check.base);
    if (have_view(subject.x, layout))
      vary({std::vector(subject.x.size(), layout), {}}, fmt::format("the inputs are {}", name_of(layout)),
           check.base);
  }
  if (!result.ends_the_check() && subject.y_sizes.all_finite &&
      have_view(subject.outputs, Layout::broadcast) &&
      !check.checked.overwrites.contains("dy")) {  // A stride-0 dy has no room to be written in.
    const Trial plain = subject.trial(Tensor::filled(subject.y.shape(), model::broadcast_dy));
    vary({{}, std::vector(subject.outputs.size(), Layout::broadcast)}, "dy is broadcast (stride 0)", plain);
    // No layer has verified that trial, so it may be the wrong one of the two.
    if (!result.ends_the_check() && find_difference(subject, subject.gradient(plain.weights), plain.claims))
      result.absorb(follow_lead(check, subject, plain));
  }
  return result;
}

}  // namespace gradcheck
