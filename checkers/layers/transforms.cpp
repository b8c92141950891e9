// The op and its gradient under the framework's own transformations: vmap, compilation and autocast.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "checkers/case/generator.h"
#include "checkers/function/mishap.h"
#include "checkers/function/on_target.h"
#include "checkers/layers/variations.h"

namespace gradcheck {
namespace {

/// A forward pass alone has no gradient to transform, so it runs plainly unless the op itself is transformed.
Subject transformed(const Subject& subject, const Transform& transform,
                    const std::optional<Point>& companion = {}) {
  return called_with(subject, [transform, companion, wrt = subject.wrt](Request& request) {
    if (request.mode == Mode::values && transform.around != Around::op) return;
    if (request.mode == Mode::values) request.wrt = wrt;  // So that one compiled graph serves both passes.
    request.manner.transform = transform;
    request.manner.companion = companion;
  });
}

/// Throws CallFailed, for the forward pass if that is what fails.
std::pair<Claims, Tensor> both_passes(const Subject& variant, const Tensor& weights) {
  try {
    auto [claims, outputs] = variant.gradients_and_outputs({weights});
    return {std::move(claims[0]), std::move(outputs)};
  } catch (const CallFailed&) {
    outputs_of(*variant.function);
    throw;
  }
}

Assessment check_random_op(CaseCheck& check, const Subject& variant, Way way) {
  const Tensor outputs = variant.forward({Point()})[0];
  if (!identical(outputs, variant.forward({Point()})[0]) ||
      !identical(outputs, variant.gradients_and_outputs({check.base.weights}).second))
    return {.notes = {fmt::format(
                "the op's random numbers cannot be repeated under {}, so its values were not compared",
                name_of(way))}};
  return {.findings = verify_by_itself(check, variant)};
}

Assessment hold_to_eager(CaseCheck& check, const Transform& transform,
                         const std::optional<Point>& companion = {}) {
  const Subject& subject = *check.subject;
  const Subject variant = transformed(subject, transform, companion);
  auto [claims, outputs] = both_passes(variant, check.base.weights);
  const std::optional<Index> flat = find_output_difference(subject, outputs);
  if (!flat && !find_difference(variant, claims, check.base.claims)) return {};
  if (is_random(subject))
    return transform.around == Around::op ? check_random_op(check, variant, transform.way) : Assessment();
  if (flat && transform.around == Around::op && is_gross(check, outputs, *flat))
    return Assessment::of(changed_output(subject, variant, outputs, *flat));
  return find_difference(variant, claims, check.base.claims)
             ? follow_lead(check, variant, {check.base.weights, std::move(claims)})
             : Assessment();
}

/// The inputs that get a batch axis together: the differentiated ones, all, and each alone.
std::vector<std::vector<int>> batchings_of(const Subject& subject) {
  std::vector<int> all(subject.x.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<std::vector<int>> batchings{subject.wrt};
  if (all.size() > subject.wrt.size()) batchings.push_back(all);
  for (int input = 0; all.size() > 1 && input < std::min<Index>(std::ssize(all), model::inputs_left_out);
       ++input) {
    if (subject.wrt != std::vector{input}) batchings.push_back({input});
  }
  return batchings;
}

Assessment compare_with_full_precision(CaseCheck& check, const Case& narrow) {
  const Subject& subject = *check.subject;
  if (check.session.load(narrow).unsupported || check.session.run(narrow, {.queries = {Query()}})[0].failure)
    return {.notes = {"autocast was not run: the op does not run in float32"}};
  const Subject cast = transformed(subject.twin(check.session, narrow), {Way::autocast});
  const Subject variant(cast.function, cast, outputs_of(*cast.function), {.precision = DType::bfloat16});
  if (variant.y.size() != subject.y.size()) return {};
  const Trial trial = variant.trial(subject.on_usable_outputs(variant.random_weights(check.seed)));
  ValueCheck values(check.session, narrow, check.options, check.seed);
  Assessment result = values.verify(variant, trial);
  check.session.load(narrow);
  if (!result.findings.empty() || result.doubt.empty() || values.has_oracle()) return result;
  return {.notes = {"autocast changes the outputs by more than rounding, so its gradient was not compared"}};
}

}  // namespace

Assessment check_vmap(CaseCheck& check) {
  if (!can_run(check, Way::vmap)) return {};
  const Subject& subject = *check.subject;
  const std::optional<Point> companion = find_companion(subject, check.seed);
  Assessment result;
  // True if the form ran and found nothing.
  const auto vary = [&](const Transform& transform, const std::string& when, bool needs_rule) {
    bool has_run = false;
    const bool is_whole = std::ranges::all_of(
        subject.wrt, [&](int input) { return std::ranges::count(transform.batched, input) > 0; });
    if (!result.ends_the_check()) {
      result.absorb(under_optional(check, Way::vmap, when, needs_rule, [&] {
        Assessment found = hold_to_eager(check, transform, is_whole ? companion : std::nullopt);
        has_run = true;
        return found;
      }));
    }
    return has_run;
  };
  const bool batches_dy = vary({Way::vmap, Around::backward}, "the backward pass takes a batch of dy", false);
  int highest_rank = 0;
  for (const int input : subject.wrt)
    highest_rank = std::max(highest_rank, check.checked.traits_of(input).shape_of(subject.x[input]).rank());
  for (const std::vector<int>& batched : batchings_of(subject)) {
    std::string names;
    for (const int input : batched) names += (names.empty() ? "" : ", ") + subject.names[input];
    const bool is_first = batched == subject.wrt;
    for (int axis = 0; axis <= (is_first ? highest_rank : 0); ++axis) {
      const std::string over = fmt::format("batched over axis {} of {}", axis, names);
      const bool has_run =
          vary({Way::vmap, Around::op, batched, axis}, "the op is " + over, is_first && axis == 0);
      if (!has_run && is_first && axis == 0) {
        if (batches_dy) check.ways_run.insert(Way::vmap);
        return result;
      }
      if (has_run) vary({Way::vmap, Around::gradient, batched, axis}, "the gradient is " + over, false);
    }
  }
  if (!batches_dy) check.ways_run.erase(Way::vmap);
  return result;
}

Assessment check_compile(CaseCheck& check) {
  if (!can_run(check, Way::compile)) return {};
  Assessment result = under_optional(check, Way::compile, "the op is compiled", true, [&] {
    return hold_to_eager(check, {Way::compile, Around::op});
  });
  if (!result.ends_the_check() && check.ways_run.contains(Way::compile))
    result.absorb(under_optional(check, Way::compile, "the gradient is compiled", false, [&] {
      return hold_to_eager(check, {Way::compile, Around::gradient});
    }));
  return result;
}

Assessment check_autocast(CaseCheck& check) {
  if (!can_run(check, Way::autocast)) return {};
  const auto narrow = std::make_shared<Case>(check.checked);
  if (narrow->precision() == DType::float64)
    convert_floats(*narrow, DType::float32);  // Autocast leaves float64 alone.
  check.variants.push_back(narrow);
  Assessment result = under_optional(check, Way::autocast, "the forward pass runs under autocast", true,
                                     [&] { return compare_with_full_precision(check, *narrow); });
  for (Finding& finding : result.findings) finding.witness->variant = narrow;
  return result;
}

}  // namespace gradcheck
