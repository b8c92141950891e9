#include "fuzz/shrink/shrink.h"

#include <unordered_set>

#include "checkers/case/case_writer.h"
#include "checkers/case/generator.h"
#include "checkers/case/reference.h"
#include "checkers/io/input_error.h"
#include "checkers/targets/history.h"
#include "fuzz/cause.h"
#include "fuzz/shrink/reductions.h"

namespace gradcheck {
namespace {

/// Whether the reference treats the case as its `expect` says it should.
bool is_consistent(const Case& candidate) {
  for (const auto& gradient : candidate.expect.gradients) {
    if (gradient.second.shape() != candidate.inputs[gradient.first].shape()) return false;
  }
  if (candidate.far && !candidate.holds_last_rows()) return false;
  if (!candidate.has_reference()) return true;
  try {
    const Tensors outputs = run_reference(candidate, candidate.inputs);
    if (candidate.dys) check_dys_fit(*candidate.dys, outputs);
    return !candidate.expect.error;
  } catch (const OpError& error) {
    return candidate.expect.error == error.kind();
  } catch (const InputError&) {
    return false;
  }
}

/// Whether each declared index input is valid, except that a case with a bad one keeps a bad one.
bool keeps_index_rules(const Case& candidate, const Case& current) {
  const auto breach = [](const Case& any) {
    const auto broken = any.broken_index_rule();
    return broken ? std::optional(broken->second.leaves_rows_out) : std::nullopt;
  };
  return breach(candidate) == breach(current) && candidate.flawed_pattern() == current.flawed_pattern() &&
         std::ranges::all_of(candidate.index_rules, [&](const auto& rule) {
           const Tensor& values = candidate.inputs[rule.first];
           return rule.second.admits(values.shape()) &&
                  (obeys(values, rule.second) || find_violation(values, rule.second));
         });
}

/// Values that an edit takes out of their domain or range are no simpler. New shapes need new values.
bool keeps_traits(Case& candidate, const Case& current) {
  const Tensors edits = candidate.inputs;
  if (!candidate.settle_in_domains()) return false;
  for (std::size_t i = 0; i < edits.size() && edits.size() == current.inputs.size(); ++i) {
    if (edits[i].shape() != current.inputs[i].shape()) continue;
    const std::optional<std::pair<double, double>> range = candidate.traits_of(i).range;
    if (!identical(edits[i], candidate.inputs[i]) ||
        (range && lies_in(current.inputs[i], *range) && !lies_in(edits[i], *range)))
      return false;
  }
  return true;
}

std::uint64_t fingerprint(const Case& candidate) {
  if (candidate.element_count() <= 256) return stable_hash(write_spec(candidate));
  Case outline = candidate;
  std::uint64_t hash = 0;
  for (const auto& named : candidate.traits) {
    if (const SparsePattern* const pattern = named.second.pattern.get())
      hash =
          stable_hash(fmt::format("{}{}{}{}", pattern->shape, pattern->batch_dims,
                                  name_of(pattern->indices.dtype()), bracketed(pattern->indices.integers())),
                      hash);
  }
  outline.traits.clear();
  for (Tensor& input : outline.inputs) {
    hash = stable_hash({reinterpret_cast<const char*>(input.floats().data()), input.floats().size_bytes()},
                       stable_hash(fmt::format("{}", input.shape()), hash));
    input = Tensor::zeros({}, input.dtype());
  }
  return stable_hash(write_spec(outline), hash);
}

class Shrinker {
 public:
  Shrinker(Failing start, Target& target, const CheckOptions& options, ShrinkLimits limits)
      : best_(std::move(start)),
        target_(target),
        options_(options),
        limits_(std::move(limits)),
        symptom_(symptom_of(best_.outcome.findings[0])) {
    tried_.insert(fingerprint(best_.failed));
  }

  Failing run() && {
    const Offer offer = [this](Case candidate) { return attempt(std::move(candidate)); };
    try {
      const auto shows_after = [&](const std::vector<Earlier>& earlier) {
        Case candidate = best_.failed;
        candidate.after = earlier;
        return attempt(std::move(candidate));
      };
      if (!best_.failed.after.empty() && !shows_after({})) fewest(best_.failed.after, shows_after);
      if (best_.failed.far) {  // Its sizes are a family's, and it has few rows already.
        repeat({offer_rounder_values}, offer);
        return std::move(best_);
      }
      if (best_.failed.membership) {
        repeat({offer_fewer_parts, offer_smaller_members, offer_plainer_patterns, offer_rounder_values},
               offer);
        // A guessed family need bind only native code, which may not refuse shapes that do not fit together.
        if (!best_.failed.membership->is_guess || target_.info().unsafe_memory) return std::move(best_);
        best_.failed.membership.reset();
        if (!best_.failed.expect.error)
          std::erase_if(best_.failed.index_rules,
                        [](const auto& rule) { return rule.second.is_guess && !rule.second.is_offsets(); });
      }
      prefer_plain_dtypes();
      repeat({offer_fewer_parts, offer_filled_axes, offer_smaller_sizes, offer_plainer_attributes,
              offer_lower_ranks, offer_plainer_patterns, offer_rounder_values},
             offer);
    } catch (const Interrupted&) {
      return std::move(best_);
    } catch (const TargetUnavailable&) {
      return std::move(best_);
    }
    return std::move(best_);
  }

 private:
  using Pass = bool (*)(const Case&, const Offer&);

  void repeat(std::initializer_list<Pass> passes, const Offer& offer) {
    for (bool progress = true; progress;) {
      progress = false;
      for (const Pass pass : passes) {
        // Expected values belong to these very inputs.
        while ((pass == offer_fewer_parts || !has_expected_values()) && try_pass(pass, offer))
          progress = true;
      }
    }
  }

  [[nodiscard]] bool has_expected_values() const {
    return best_.failed.expect.outputs || !best_.failed.expect.gradients.empty();
  }

  bool try_pass(Pass pass, const Offer& offer) {
    try {
      return pass(Case(best_.failed), offer);
    } catch (const OpError&) {
      return false;  // A case that its op rejects has no rules to edit it by.
    }
  }

  void prefer_plain_dtypes() {
    Case wide = best_.failed;
    convert_floats(wide, DType::float64);
    if (!adapt_to_target(wide, target_.info()) && wide.precision() < best_.failed.precision()) {
      wide.notes = best_.failed.notes;
      attempt(std::move(wide));
    }
  }

  bool attempt(Case candidate) {
    if (!keeps_traits(candidate, best_.failed) || !keeps_index_rules(candidate, best_.failed) ||
        !stays_in_family(candidate, best_.failed))
      return false;
    if (!is_consistent(candidate) || !tried_.insert(fingerprint(candidate)).second) return false;
    // A fault that needs an empty tensor is another, lesser one.
    const auto brings = [before = features_of(best_.failed), after = features_of(candidate)](Trait trait) {
      return after.contains(trait) && !before.contains(trait);
    };
    // Nothing says that an op without a reference or a family takes repeated indices.
    if (brings(Trait::empty) || std::ranges::any_of(limits_.avoided.classes, brings, &Feature::trait) ||
        (brings(Trait::repeats) && !candidate.has_reference() && candidate.index_rules.empty()))
      return false;
    if (limits_.checks <= 0 || Clock::now() > limits_.deadline) throw Interrupted();
    Outcome outcome;
    try {
      outcome = check(candidate, target_, options_);
      if (limits_.is_careful && outcome.verdict == Verdict::fail) {
        if (target_.refresh()) outcome = check(candidate, target_, options_);
        target_.refresh();
      }
    } catch (const InputError&) {
      return false;
    }
    const bool lost_worker = !outcome.findings.empty() && costs_a_worker(outcome.findings[0].kind);
    const bool took_a_worker =
        lost_worker || !candidate.after.empty() || (limits_.is_careful && outcome.verdict == Verdict::fail);
    limits_.checks -= took_a_worker ? 10 : 1;
    const auto same = std::ranges::find_if(outcome.findings, [&](const Finding& finding) {
      const Finding& original = best_.outcome.findings[0];
      const bool same_names = candidate.input_names == best_.failed.input_names;
      return symptom_of(finding) == symptom_ && (!same_names || finding.input == original.input);
    });
    if (same == outcome.findings.end()) return false;
    std::iter_swap(outcome.findings.begin(), same);
    best_ = {std::move(candidate), std::move(outcome)};
    return true;
  }

  Failing best_;
  Target& target_;
  const CheckOptions& options_;
  ShrinkLimits limits_;
  std::string symptom_;
  std::unordered_set<std::uint64_t> tried_;
};

}  // namespace

Failing shrink(Failing start, Target& target, CheckOptions options, ShrinkLimits limits) {
  limits.is_careful = limits.is_careful || (options.confirms && target.info().unsafe_memory);
  options.thorough = options.confirms = options.looks_further = false;
  if (!start.outcome.findings[0].after.empty()) start.failed.after = start.outcome.earlier;
  start.failed.order = start.outcome.findings[0].order;
  options.order = 1;
  return Shrinker(std::move(start), target, options, std::move(limits)).run();
}

}  // namespace gradcheck
