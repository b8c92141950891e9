#include "checkers/function/on_target.h"
#include "checkers/layers/variations.h"

namespace gradcheck {
namespace {

/// Another kernel may round otherwise, so only a change that is gross, and far beyond what rounding the
/// inputs can do, counts.
bool is_gross(const CaseCheck& check, const Tensor& outputs, Index flat) {
  const Subject& subject = *check.subject;
  const double gap = std::abs(outputs.floats()[flat] - subject.y.floats()[flat]);
  if (gap <= std::sqrt(model::rerun_share(subject.precision())) * subject.y_sizes.largest) return false;
  const Tensor spread =
      WideTwin(check.values.most_exact(subject), "", 1, 0).output_spread(subject.precision());
  return !(gap <= model::layout_spread_margin * spread.floats()[flat]);
}

Assessment check_layout(CaseCheck& check, const Layouts& layouts, const Trial& plain) {
  const Subject& subject = *check.subject;
  const Subject variant = called_with(subject, [layouts](Request& request) { request.layouts = layouts; });
  if (!layouts.inputs.empty()) {
    const Tensor outputs = variant.forward({Point()})[0];
    const std::optional<Index> flat = find_output_difference(subject, outputs);
    if (flat && std::ranges::all_of(outputs.floats(), [](double v) { return std::isnan(v); }))
      return {.notes = {"the forward pass refuses inputs that are not contiguous"}};
    if (flat && is_gross(check, outputs, *flat))
      return Assessment::of(changed_output(subject, variant, outputs, *flat));
  }
  return verify_if_different(check, variant, plain);
}

}  // namespace

Assessment check_layouts(CaseCheck& check) {
  const Subject& subject = *check.subject;
  Assessment result;
  if (!subject.info().has_layouts) return result;
  const auto vary = [&](const Layouts& layouts, const std::string& when, const Trial& plain) {
    if (result.ends_the_check()) return;
    result.absorb(
        under(fmt::format("right for contiguous memory, but not when {}: the kernel ignores strides", when),
              [&] { return check_layout(check, layouts, plain); }));
  };
  const auto have_view = [](const Tensors& tensors, Layout layout) {
    return std::ranges::any_of(tensors, [&](const Tensor& tensor) {
      return tensor.size() > 1 && (layout != Layout::transposed || tensor.rank() > 1);
    });
  };
  if (!check.checked.layouts.all_contiguous())
    vary(check.checked.layouts, "the tensors have the spec's layouts", check.given.value_or(check.base));
  for (const Layout layout : {Layout::transposed, Layout::strided}) {
    if (have_view(subject.outputs, layout))
      vary({{}, std::vector(subject.outputs.size(), layout)}, fmt::format("dy is {}", name_of(layout)),
           check.base);
    if (have_view(subject.x, layout))
      vary({std::vector(subject.x.size(), layout), {}}, fmt::format("the inputs are {}", name_of(layout)),
           check.base);
  }
  if (!result.ends_the_check() && subject.y_sizes.all_finite &&
      have_view(subject.outputs, Layout::broadcast)) {
    constexpr double constant = -1.5;  // sum().backward() sends one value with stride 0.
    vary({{}, std::vector(subject.outputs.size(), Layout::broadcast)}, "dy is broadcast (stride 0)",
         subject.trial(Tensor::filled(subject.y.shape(), constant)));
  }
  if (!result.is_final) result.doubt.clear();
  return result;
}

}  // namespace gradcheck
