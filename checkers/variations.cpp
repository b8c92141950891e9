#include "checkers/variations.h"

#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

/// What two runs of one computation may differ by, as when atomic adds change their order. In float64
/// it admits float32 inside.
double relative_rounding(DType precision) {
  return precision == DType::float64 ? 1e-6 : (precision == DType::float32 ? 128 : 8) * epsilon(precision);
}

std::optional<Term> find_difference(const Subject& subject, const Claims& a, const Claims& b,
                                    double scale = 1) {
  const double floor = 64 * epsilon(subject.precision) * std::min(1.0, subject.y_sizes.largest) /
                           (subject.precision > DType::float32 ? 16 : 1) +
                       4 * smallest_normal(subject.precision) / std::min(1.0, std::abs(scale));
  for (int place = 0; place < std::ssize(a); ++place) {
    if (const std::optional<Index> index =
            find_difference(a[place], b[place], scale, relative_rounding(subject.precision), floor))
      return Term{place, *index};
  }
  return std::nullopt;
}

std::optional<Index> find_output_difference(const Subject& subject, const Tensor& outputs) {
  if (identical(outputs, subject.y)) return std::nullopt;
  return find_difference(Claim(outputs, outputs.shape()), Claim(subject.y, subject.y.shape()), 1,
                         relative_rounding(subject.precision), 4 * smallest_normal(subject.precision));
}

Finding changed_output(const Subject& subject, const Tensor& outputs, Index flat, FindingKind kind,
                       std::string message) {
  const Term entry = subject.output_entry(flat);
  const double expected = subject.y.floats()[flat];
  const double bound = relative_rounding(subject.precision) * (std::abs(expected) + subject.y_sizes.mean);
  Finding finding{.kind = kind,
                  .message = std::move(message),
                  .entry = Mismatch{subject.outputs[entry.tensor].shape().coordinates(entry.index),
                                    outputs.floats()[flat], expected, bound},
                  .output = entry.tensor,
                  .source = "the first call",
                  .witness = witness_of({.layouts = subject.layouts})};
  finding.witness->terms = {entry};
  finding.witness->low = expected - bound;
  finding.witness->high = expected + bound;
  return finding;
}

/// Runs a variant's check, and names the circumstance in whatever it finds.
template <class Check>
Assessment under(const std::string& circumstance, const Check& check) {
  Assessment result;
  try {
    result = check();
  } catch (const Halt& halt) {
    if (halt.verdict == Verdict::inconclusive) throw;
    if (halt.finding) result.findings.push_back(*halt.finding);
  }
  for (Finding& finding : result.findings) finding.diagnosis = circumstance;
  result.resolution.reset();
  return result;
}

bool has_several(const Tensor& tensor) { return tensor && tensor.size() > 1; }

Assessment check_layout(const Subject& subject, const Subject& variant, const Trial& plain,
                        Verifier& verifier) {
  if (variant.layouts.inputs != subject.layouts.inputs) {
    const Tensor outputs = variant.forward({Point()})[0];
    const std::optional<Index> flat = find_output_difference(subject, outputs);
    Assessment result;
    if (flat && std::ranges::all_of(outputs.floats(), [](double v) { return std::isnan(v); })) {
      result.add_note("the forward pass refuses inputs that are not contiguous");
      return result;
    }
    // Another kernel may round otherwise, so only a change that is gross, and far beyond what rounding
    // the inputs can do, counts.
    const double gap = flat ? std::abs(outputs.floats()[*flat] - subject.y.floats()[*flat]) : 0;
    if (!(gap <= std::sqrt(relative_rounding(subject.precision)) * subject.y_sizes.largest) &&
        !(gap <= 64 * Oracle(verifier.most_exact(subject), "", 1, 0)
                          .output_spread(subject.precision)
                          .floats()[*flat])) {
      result.findings.push_back(changed_output(subject, outputs, *flat, FindingKind::wrong_forward, ""));
      result.findings[0].witness->request.layouts = variant.layouts;
      return result;
    }
  }
  const Trial trial{plain.weights, variant.gradient(plain.weights)};
  return find_difference(subject, trial.claims, plain.claims) ? verifier.verify(variant, trial)
                                                              : Assessment();
}

}  // namespace

Linearity::Linearity(const Subject& subject, const Trial& base) : subject_(subject) {
  // Weights near 1 would miss a backward pass that clips dy, or drops its small entries.
  const double wide = subject.precision == DType::float16 ? 8 : 1024;
  for (const double scale : {-wide, 1 / wide}) {
    Trial scaled{base.weights * scale, {}};
    scaled.claims = subject.gradient(scaled.weights);
    const std::optional<Term> entry = find_difference(subject, scaled.claims, base.claims, scale);
    if (!entry || (scale == -wide && !std::isfinite(sum_at(scaled.claims, {*entry}))))
      continue;  // Overflow is no fault.
    offender_ = std::move(scaled);
    return;
  }
}

Assessment Linearity::judge(Verifier& verifier) const {
  if (!offender_) return {};
  return under("the backward pass is not linear in dy",
               [&] { return verifier.verify(subject_, *offender_); });
}

std::optional<Finding> check_repeatable(const Subject& subject, const Trial& base, const Tensor& outputs,
                                        bool repeat_backward) {
  if (find_output_difference(subject, outputs)) {
    // That pass recorded gradients, which may take another kernel. Tell the two causes apart.
    const Tensor again = subject.forward({Point()})[0];
    if (const std::optional<Index> flat = find_output_difference(subject, again)) {
      return changed_output(
          subject, again, *flat, FindingKind::nondeterministic,
          "two forward passes on the same inputs give different outputs; fix any random seed inside the op");
    }
  }
  if (!repeat_backward) return std::nullopt;
  const Claims again = subject.gradient(base.weights);
  const std::optional<Term> entry = find_difference(subject, again, base.claims);
  if (!entry) return std::nullopt;
  const double first = sum_at(base.claims, {*entry});
  Finding finding = subject.wrong_entry({*entry}, base.weights, sum_at(again, {*entry}), first,
                                        relative_rounding(subject.precision) * std::abs(first));
  finding.kind = FindingKind::nondeterministic;
  finding.message = "two backward passes on the same inputs and dy give different gradients";
  finding.source = "the first call";
  return finding;
}

Assessment check_subsets(const Subject& subject, const Trial& base, Verifier& verifier) {
  Assessment result;
  const int count = subject.places();
  if (count < 2 || !subject.info().sees_wrt) return result;
  // Each input alone, then all but each input.
  const int rounds = count >= 3 && count <= 6 ? 2 * count : std::min(count, 16);
  for (int round = 0; round < rounds && result.findings.empty(); ++round) {
    Subject variant = subject;
    variant.wrt.clear();
    Claims expected;
    std::string asked;
    for (int place = 0; place < count; ++place) {
      if ((place == round % count) != (round < count)) continue;
      variant.wrt.push_back(subject.wrt[place]);
      expected.push_back(base.claims[place]);
      asked += (asked.empty() ? "" : " and ") + subject.names[subject.wrt[place]];
    }
    result.absorb(under(
        fmt::format("right only when every input asks for a gradient; wrong when that of {} alone is wanted",
                    asked),
        [&] {
          const Trial trial{base.weights, variant.gradient(base.weights)};
          return find_difference(subject, trial.claims, expected) ? verifier.verify(variant, trial)
                                                                  : Assessment();
        }));
  }
  return result;
}

Assessment check_layouts(const Subject& subject, const Trial& base, Verifier& verifier) {
  Assessment result;
  if (!subject.info().has_layouts) return result;
  const auto attempt = [&](const Tensors& tensors, std::vector<Layout> Layouts::*which, Layout layout,
                           const Trial& plain) {
    const auto has_view = [&](const Tensor& tensor) {
      return has_several(tensor) && (layout != Layout::transposed || tensor.rank() > 1);
    };
    if (!result.findings.empty() || std::ranges::none_of(tensors, has_view)) return;
    Subject variant = subject;
    (variant.layouts.*which).assign(tensors.size(), layout);
    const std::string circumstance =
        fmt::format("right for contiguous memory, but not when {} {}: the kernel ignores strides",
                    which == &Layouts::dys ? "dy is" : "the inputs are",
                    layout == Layout::broadcast ? "broadcast (stride 0)" : name_of(layout));
    result.absorb(under(circumstance, [&] { return check_layout(subject, variant, plain, verifier); }));
  };
  for (const Layout layout : {Layout::transposed, Layout::strided}) {
    attempt(subject.outputs, &Layouts::dys, layout, base);
    attempt(subject.x, &Layouts::inputs, layout, base);
  }
  if (result.findings.empty() && subject.y_sizes.all_finite &&
      std::ranges::any_of(subject.outputs, has_several)) {
    // What sum().backward() sends.
    const Tensor constant = Tensor::filled(subject.y.shape(), -1.5);
    attempt(subject.outputs, &Layouts::dys, Layout::broadcast, {constant, subject.gradient(constant)});
  }
  result.doubt.clear();  // The gradient itself has been verified; a variant can only add a finding.
  return result;
}

}  // namespace gradcheck
