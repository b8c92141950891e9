#include "checkers/values/counterpart/counterpart.h"

#include "checkers/case/generator.h"
#include "checkers/function/on_target.h"
#include "checkers/io/input_error.h"
#include "checkers/values/counterpart/accuracy.h"
#include "checkers/values/counterpart/by_probes.h"
#include "checkers/values/counterpart/identity_target.h"
#include "checkers/values/counterpart/kernel_causes.h"
#include "checkers/values/counterpart/numbers.h"
#include "checkers/values/counterpart/odd_outputs.h"
#include "checkers/values/counterpart/on_kinks.h"
#include "checkers/values/counterpart/ruling.h"
#include "checkers/values/counterpart/spot_check.h"
#include "checkers/values/counterpart/stalled_sum.h"
#include "checkers/values/wide_twin.h"

namespace gradcheck {
namespace {

void doubt_huge_entries(Assessment& result, const Subject& tested, int place, const Field& field) {
  for (Index i = 0; i < field.size(); ++i) {
    if (field.is_judged(i) || field.noise.is_on_kink[i]) continue;
    return result.add_doubt(fmt::format(
        "the true gradient at {} is {} or does not fit in {}; move the input away from that point",
        entry_name(tested, place, i), std::isnan(field.truth.floats()[i]) ? "undefined" : "infinite",
        name_of(tested.precision())));
  }
}

/// The first trial has said all that a pass needs, so another adds only findings.
void say_when(Assessment& found, const TellingTrial& trial) {
  if (trial.kind.empty()) return;
  found = {.findings = std::move(found.findings)};
  for (Finding& finding : found.findings) finding.add_advice(fmt::format("it shows when {}", trial.kind));
}

std::string in_brief(const Finding& finding) {
  if (!finding.entry) return finding.message;
  return fmt::format("it gives {:.6g} for d{}{}, but the slope of its outputs is {:.6g}", finding.entry->got,
                     finding.input, finding.entry->index.empty() ? "" : bracketed(finding.entry->index),
                     finding.entry->expected);
}

}  // namespace

Counterpart::Counterpart(Session& session, const Case& checked, const CheckOptions& options, Role role,
                         Differences differences, std::uint64_t seed)
    : session_(session),
      case_(checked),
      options_(options),
      role_(role),
      key_(role == Role::reference ? "reference" : "surrogate"),
      name_(role == Role::reference ? checked.reference_op : checked.surrogate_op),
      title_(fmt::format("the {} {}", key_, name_)),
      differences_(std::move(differences)),
      seed_(seed),
      found_(find_counterpart(checked, session.info(), key_, name_)) {
  if (found_.home == CounterpartCase::Home::catalogue) own_target_ = std::make_unique<BuiltinTarget>();
  if (found_.home == CounterpartCase::Home::identity) {
    own_target_ = std::make_unique<IdentityTarget>(
        found_.called, session.run(checked, {.queries = {Query()}})[0].outputs, key_);
  }
  if (own_target_) own_session_.emplace(*own_target_, options);
}

Assessment Counterpart::guarded(const std::function<Assessment()>& work) {
  const auto failed = [&](const std::string& cause) {
    return Assessment{.doubt = fmt::format("{} fails, so the op was not judged: {}", title_, cause),
                      .is_final = true};
  };
  try {
    return work();
  } catch (const CallFailed& mishap) {
    return failed(mishap.failure.message);
  } catch (const CutShort& mishap) {
    if (!mishap.lost) throw;
    return failed(mishap.lost->what());
  }
}

Subject Counterpart::twin_of(const Subject& tested) {
  if (wide_) return tested.twin(home(), *wide_);
  const auto load_in = [&](DType dtype) {
    wide_ = found_.called;
    convert_floats(*wide_, dtype);
    std::optional<std::string> refusal =
        own_target_ ? std::nullopt : adapt_to_target(*wide_, session_.info());
    if (!refusal) refusal = home().load(*wide_).unsupported;
    if (refusal) throw CallFailed{{Failure::Kind::unsupported, *refusal}, {}};
    Subject exact = tested.twin(home(), *wide_);
    if (exact.precision() > DType::float32) {
      throw CallFailed{
          {Failure::Kind::unsupported,
           fmt::format("it gives {} results, and must compute in a wider dtype", name_of(exact.precision()))},
          {}};
    }
    inner_ = inner_precision(exact, seed_);
    return exact;
  };
  try {
    return load_in(DType::float64);
  } catch (const CallFailed& in_float64) {
    // Code with float32 constants need not run in float64.
    try {
      return load_in(DType::float32);
    } catch (const CallFailed&) {
      throw in_float64;
    }
  }
}

Tensors Counterpart::plain_results(const Subject& tested, const Tensor& weights) {
  Case adapted = found_.called;
  if (own_target_ || tested.precision() == DType::float64 || adapt_to_target(adapted, session_.info()))
    return {};
  try {
    const Subject plain = tested.twin(session_, found_.called);
    if (compare_shapes(plain, tested.outputs)) return {};
    return weights ? dense(plain.gradient(weights)) : float_outputs_of(plain, plain.y);
  } catch (const CallFailed&) {
    return {};
  }
}

std::vector<Field> Counterpart::fields_of(const Subject& tested, const Centre& centre, const Tensors& got,
                                          const Tensors& plain) {
  std::vector<Field> fields;
  for (const bool is_full : {false, true}) {
    fields.clear();
    std::vector<Noise> noises =
        sample_reference(centre, tested, inner_, is_full, random_bits(seed_, is_full ? 1 : 0));
    for (std::size_t k = 0; k < got.size(); ++k) {
      const double plain_error = plain.empty() ? 0 : error_size(plain[k], centre.values[k]);
      fields.emplace_back(
          tested, got[k], centre.values[k], std::move(noises[k]),
          Field::Setting{inner_, centre.natural_sizes[k], std::isfinite(plain_error) ? plain_error : 0});
    }
    if (is_full ||
        std::ranges::none_of(fields, [](const Field& field) { return find_excess(field).has_value(); }))
      break;
    centre.subject.session().has_open_mismatch = true;
  }
  return fields;
}

Assessment Counterpart::judge_outputs(const Subject& tested, const Subject& exact) {
  std::optional<Finding> finding = compare_shapes(tested, exact.outputs);
  if (finding) finding->add_advice(title_ + " says so");
  if (!finding) finding = compare_integers(tested, exact, seed_);
  if (!finding) finding = compare_huge_outputs(tested, exact);
  if (!finding) {
    const Centre centre{
        exact, outputs_at(exact), {}, float_outputs_of(exact, exact.y), natural_output_sizes(exact)};
    std::vector<Field> fields =
        fields_of(tested, centre, float_outputs_of(tested, tested.y), plain_results(tested, {}));
    Reruns reruns(tested, centre, seed_);
    for (std::size_t k = 0; k < fields.size() && !finding; ++k) {
      const std::optional<Excess> excess = reruns.standing_excess(fields[k], k);
      if (!excess) continue;
      finding = wrong_output_field(tested, tested.float_outputs()[k], fields[k], *excess);
      explain(*finding, tested, fields[k], *excess, -1);
    }
  }
  if (finding) finding->source = title_;
  return Assessment::of(std::move(finding));
}

Assessment Counterpart::compare_outputs(Subject& tested) {
  Assessment result = guarded([&] {
    const Subject exact = twin_of(tested);
    Assessment first = judge_outputs(tested, exact);
    if (first.passed() || tested.precision() != DType::float64) return first;
    Subject narrower = tested;
    narrower.rounding.precision = DType::float32;
    if (!judge_outputs(narrower, exact).passed()) return first;
    tested = std::move(narrower);
    return Assessment{.notes = {fmt::format("the float64 outputs agree with {} only as float32 would, so the "
                                            "gradient is checked to that precision",
                                            title_)}};
  });
  session_.has_open_mismatch = false;
  if (result.findings.empty() || !draws_random_numbers(tested)) return result;
  return {.doubt = fmt::format(
              "the op draws random numbers, and its outputs differ from those of {}, which may draw "
              "others; pass the mask as an input",
              title_),
          .is_final = true};
}

void Counterpart::verify_own_gradient(const Subject& exact, bool may_spot_check) {
  standing_.emplace();
  is_spot_checked_ = false;
  has_gradient_ = true;
  if (own_target_) return;  // The op library is what the project's own tests verify.
  Trial trial{exact.random_weights(seed_), {}};
  try {
    trial.claims = exact.gradient(trial.weights);
  } catch (const CallFailed& mishap) {
    if (mishap.failure.kind != Failure::Kind::no_gradient) throw;
  }
  has_gradient_ = !std::ranges::all_of(trial.claims, &Claim::is_absent);
  if (!has_gradient_) return;
  is_spot_checked_ = may_spot_check && inner_ == DType::float32 && passes_spot_check(exact, trial, seed_);
  if (is_spot_checked_) {
    return standing_->add_note(
        fmt::format("{} computes in float32, so differences confirm its gradient only as a whole, to {:g}%",
                    title_, 100 * model::spot_check_share));
  }
  const Assessment own = differences_(exact, trial);
  session_.has_open_mismatch = false;
  standing_->resolution = own.resolution;
  standing_->is_final = own.is_final;
  is_wrong_ = !own.findings.empty();
  if (is_wrong_) {
    has_gradient_ = false;
    standing_->doubt = fmt::format("{} has a wrong gradient itself: {}", title_, in_brief(own.findings[0]));
    standing_->is_final = true;
  } else if (!own.doubt.empty()) {
    standing_->doubt = fmt::format("the gradient of {} could not be verified: {}", title_, own.doubt);
  }
}

Counterpart::Judged Counterpart::judge_gradient(const Subject& tested, const Subject& exact,
                                                const Trial& trial, const Tensors& plain) {
  const Centre centre{exact, gradients_at(exact), trial.weights, dense(exact.gradient(trial.weights)),
                      natural_gradient_sizes(exact, trial.weights)};
  Judged judged{{}, fields_of(tested, centre, dense(trial.claims), plain)};
  Assessment& result = judged.assessment;
  Reruns reruns(tested, centre, seed_);
  result = judge_kinks(tested, exact, inner_, trial.weights, judged.fields, seed_);
  for (int place = 0; place < tested.places(); ++place) {
    Field& field = judged.fields[place];
    const auto is_about_it = [&](const Finding& finding) { return tested.place_of(finding.input) == place; };
    if (field.size() == 0 || std::ranges::any_of(result.findings, is_about_it)) continue;
    doubt_huge_entries(result, tested, place, field);
    std::string doubt;
    if (const std::optional<Excess> excess =
            hear_excess(field, reruns, tested, exact, place, trial.weights, doubt)) {
      result.findings.push_back(wrong_gradient_field(tested, place, trial.weights, field, *excess));
      explain(result.findings.back(), tested, field, *excess, place);
    }
    result.add_doubt(doubt);
    result.absorb(resolution_of(tested, place, trial.weights, field));
  }
  return judged;
}

Assessment Counterpart::by_own_gradient(const Subject& tested, const Subject& exact,
                                        const std::vector<TellingTrial>& trials, bool is_main) {
  const Tensors plain = plain_results(tested, trials[0].weights);
  Judged first = judge_gradient(tested, exact, trials[0], plain);
  Assessment& result = first.assessment;
  for (std::size_t k = 1; k < trials.size() && result.findings.empty(); ++k) {
    Assessment found =
        judge_gradient(tested, exact, trials[k], plain_results(tested, trials[k].weights)).assessment;
    say_when(found, trials[k]);
    result.absorb(std::move(found));
  }
  if (is_main) accuracy_notes_ = describe_accuracy(tested, first.fields, plain, name_);
  return std::move(result);
}

Assessment Counterpart::by_probes(const Subject& tested, const Subject& exact,
                                  const std::vector<TellingTrial>& trials, bool is_main) {
  std::vector<std::vector<Noise>> noises;
  noises.reserve(trials.size());
  for (const Trial& trial : trials) {
    noises.push_back(sample_claims({tested, gradients_at(tested), trial.weights, dense(trial.claims),
                                    natural_gradient_sizes(exact, trial.weights)},
                                   seed_));
  }
  Assessment result;
  std::vector<Field> first_fields;
  bool has_kinks = false;
  for (int place = 0; place < tested.places() && !result.is_final; ++place) {
    if (tested.input(place).size() == 0) continue;
    result.absorb(guarded([&] {
      ProbedGradient probed =
          probe_gradient(tested, exact, inner_, place, trials, noises, random_bits(seed_, place));
      has_kinks = has_kinks || probed.has_kinks;
      for (std::size_t k = 0; k < trials.size(); ++k) {
        const std::optional<Excess> excess = find_excess(probed.fields[k]);
        if (!excess) continue;
        Assessment found =
            Assessment::of(wrong_gradient_field(tested, place, trials[k].weights, probed.fields[k], *excess));
        explain(found.findings[0], tested, probed.fields[k], *excess, place);
        say_when(found, trials[k]);
        return found;
      }
      Assessment found = resolution_of(tested, place, trials[0].weights, probed.fields[0], probed.unseen);
      if (probed.has_lead) {
        found.doubt = fmt::format(
            "probes of {} differ from {}, but no single entry does beyond its bound; use a smaller "
            "case, or give it a backward pass",
            tested.names[tested.wrt[place]], title_);
      }
      first_fields.push_back(std::move(probed.fields[0]));
      return found;
    }));
  }
  // Probes of many elements are blunt at kinks, and blind to ties. The op's own outputs can stand in there.
  if (has_kinks && !result.ends_the_check() && role_ == Role::reference &&
      tested.precision() <= DType::float32) {
    Assessment own = differences_(tested, trials[0]);
    if (!own.findings.empty() || (own.passed() && !result.passed())) return own;
  }
  if (is_main) accuracy_notes_ = describe_accuracy(tested, first_fields, {}, name_);
  return result;
}

Assessment Counterpart::judge_gradients(const Subject& tested, const Subject& exact, const Trial& trial,
                                        bool is_main) {
  const std::vector<TellingTrial> trials =
      is_main ? telling_trials(tested, trial) : std::vector{TellingTrial{trial}};
  Assessment result;
  if (has_gradient_ && !standing_->is_final) {
    result = guarded([&] {
      Assessment found = by_own_gradient(tested, exact, trials, is_main);
      // Either side may be the wrong one.
      if (!found.findings.empty() && is_spot_checked_) verify_own_gradient(exact, false);
      return is_wrong_ ? Assessment() : found;
    });
  }
  // A reference's outputs still say what is right. A surrogate's gradient may be meant not to follow them.
  if (!result.is_final && !has_gradient_ && (!is_wrong_ || role_ == Role::reference))
    result = by_probes(tested, exact, trials, is_main);
  if (is_main && !result.ends_the_check() && !is_wrong_)
    result.absorb(Assessment::of(find_stalled_sum(tested, exact, inner_, trial, seed_)));
  return result;
}

Assessment Counterpart::compare_gradients(const Subject& tested, const Trial& trial, bool is_main) {
  std::optional<Subject> exact;
  Assessment result = guarded([&] {
    exact = twin_of(tested);
    if (const std::optional<Finding> misfit = compare_shapes(*exact, tested.outputs)) {
      throw InputError(fmt::format("the outputs of {} are not like the op's: {}", name_, misfit->message),
                       case_.line, key_, case_.file);
    }
    if (!exact_ || exact->places() >= exact_->places()) exact_ = exact;
    if (!standing_) verify_own_gradient(*exact, true);
    return Assessment();
  });
  if (result.is_final) return result;
  if (is_main) main_outputs_ = tested.y;
  // In another layout, a random op draws other numbers than its counterpart.
  if (main_outputs_ && !identical(main_outputs_, tested.y) && draws_random_numbers(tested)) return result;
  accuracy_notes_.clear();
  result = judge_gradients(tested, *exact, trial, is_main);
  for (Finding& finding : result.findings) {
    if (finding.source.empty()) finding.source = has_gradient_ ? title_ : "differences of " + title_;
  }
  if (!result.findings.empty() && !standing_->doubt.empty()) result.add_note(standing_->doubt);
  result.absorb(*standing_);
  if (result.passed() && !is_second_order_) result.absorb({.notes = std::move(accuracy_notes_)});
  return result;
}

bool Counterpart::turn_to_second_order() {
  is_second_order_ = true;
  standing_.reset();
  exact_.reset();
  main_outputs_ = {};
  return has_gradient_;
}

void Counterpart::explain(Finding& finding, const Subject& tested, const Field& field, const Excess& excess,
                          int place) {
  if (!options_.thorough) return;
  const Tensor weights = place < 0 ? Tensor() : finding.witness->weights;
  // After a mishap, the finding stands without a cause.
  attempt([&] {
    blame_tail(finding, field, excess);
    blame_factor(finding, field);
    if (weights && exact() != nullptr && exact()->wrt == tested.wrt)
      blame_missing_tail(finding, field, *exact(), place, weights);
    if (weights) blame_narrow_sum(finding, field, tested, place, weights);
    // A marginal excess may vanish at other inputs by chance.
    if (!is_second_order_ && excess.kind == Excess::Kind::entry)
      blame_narrow_range(finding, case_,
                         [&](const Case& variant) { return agrees_on(variant, tested, weights); });
    return Assessment();
  });
}

bool Counterpart::agrees_on(const Case& variant, const Subject& tested, const Tensor& weights) {
  CheckOptions quick = options_;
  quick.thorough = false;
  Counterpart other(
      session_, variant, quick, role_, [](const Subject&, const Trial&) { return Assessment(); }, seed_);
  Case adapted = variant;
  const Assessment result = attempt([&] {
    if (adapt_to_target(adapted, session_.info()) || session_.load(variant).unsupported)
      return Assessment{.doubt = "the target does not run it"};
    Subject twin = tested.twin(session_, variant);
    return weights ? other.compare_gradients(twin, twin.trial(weights), false) : other.compare_outputs(twin);
  });
  session_.load(case_);
  return result.passed();
}

}  // namespace gradcheck
