#include "fuzz/search/source.h"

#include "checkers/case/family/far_members.h"
#include "checkers/case/generator.h"
#include "checkers/case/pattern_draws.h"
#include "checkers/case/reference.h"
#include "checkers/targets/history.h"
#include "fuzz/search/mutate.h"
#include "fuzz/search/special_values.h"
#include "fuzz/search/suggested_family.h"

namespace gradcheck {
namespace {

/// Each feature, and each pair of them.
std::vector<std::pair<Feature, Feature>> combinations(const Features& features) {
  std::vector<std::pair<Feature, Feature>> all;
  for (auto first = features.begin(); first != features.end(); ++first) {
    for (auto second = first; second != features.end(); ++second) all.emplace_back(*first, *second);
  }
  return all;
}

Features emptiness(Features features) {
  std::erase_if(features, [](const Feature& feature) { return feature.trait != Trait::empty_tensor; });
  return features;
}

/// Given matrices that are symmetric, and not just diagonal, are so on purpose.
void keep_symmetry(Case& seed) {
  for (const int input : seed.float_inputs()) {
    const Tensor& values = seed.inputs[input];
    InputTraits traits = seed.traits_of(input);
    const auto is_in = [&](InputDomain domain) {
      traits.domain = domain;
      return !traits.misfit(values) && traits.is_in_domain(values);
    };
    if (traits.domain || traits.range || traits.is_drawn || traits.pattern || values.size() == 0 ||
        is_in(InputDomain::lower) || std::ranges::min(values.floats()) == std::ranges::max(values.floats()))
      continue;
    if (is_in(InputDomain::spd) || is_in(InputDomain::symmetric))
      seed.traits[seed.input_names[input]] = traits;
  }
}

Response forward_response(const Case& tried, Target& target) {
  try {
    if (target.load(tried).unsupported) return Response::refuses;
    const std::optional<Failure> failure = target.run({.queries = {Query()}})[0].failure;
    Case forward_only = tried;
    forward_only.wrt.clear();
    if (target.history) target.history->add(std::move(forward_only), failure.has_value());
    if (!failure) return Response::runs;
    return failure->kind == Failure::Kind::unwritten_output ? Response::breaks : Response::refuses;
  } catch (const TargetLost&) {
    return Response::breaks;
  }
}

}  // namespace

Source::Source(const Op& op, const SourceSettings& settings, const TargetInfo& info)
    : op_(&op), settings_(settings), info_(info), draw_(stable_hash(op.name(), settings.seed)) {}

Source::Source(Case seed, const SourceSettings& settings, const TargetInfo& info)
    : seed_(std::move(seed)),
      settings_(settings),
      info_(info),
      draw_(stable_hash(seed_->name, settings.seed)) {}

Source::Source(std::shared_ptr<const CaseFamily> family, const SourceSettings& settings,
               const TargetInfo& info)
    : family_(std::move(family)),
      settings_(settings),
      info_(info),
      draw_(stable_hash(family_->name(), settings.seed)) {}

std::set<std::string> Source::ops() const {
  if (op_ != nullptr) return {op_->name()};
  std::set<std::string> names;
  for (const Node& node : (seed_ ? *seed_ : family_->example()).nodes) names.insert(node.op);
  return names;
}

void Source::survey(Target& target, Clock::time_point deadline) {
  const std::string left_out =
      family_ ? part_left_out(*family_, most_searched_elements(family_->sizes()), info_.reserves_rows) : "";
  if (!left_out.empty()) doubts.push_back(family_->name() + ": " + left_out);
  if (!seed_ || seed_->has_reference() || seed_->membership || adapt_to_target(*seed_, info_)) return;
  keep_symmetry(*seed_);
  const ForwardProbe probe = [&](const Case& tried) {
    throw_if_interrupted();
    return Clock::now() > deadline ? Response::refuses : forward_response(tried, target);
  };
  Suggestion suggestion = suggest_family(*seed_, probe, info_.takes_bad_indices(*seed_));
  seed_ = std::move(suggestion.member);
  for (const std::string& doubt : suggestion.doubts) doubts.push_back(seed_->name + ": " + doubt);
  if (info_.unsafe_memory) target.refresh();
}

bool Source::may_be_refused(const Case& made) const {
  // Many kernels of a framework stop at some rank, and say so.
  constexpr int usual_rank = 4;
  if (op_ != nullptr && !info_.is_reference && !info_.runs_users_op(made) && !info_.standalone_backward &&
      std::ranges::any_of(made.inputs, [](const Tensor& input) { return input.rank() > usual_rank; }))
    return true;
  return !made.has_reference() &&
         (made.may_be_refused || (seed_ && (!made.membership || made.membership->is_guess)));
}

void Source::learn(const Case& made, const Outcome& outcome) {
  // Outputs of NaN are as good as a refusal.
  if (seed_ && may_be_refused(made) && !made.may_be_refused && !made.expect.error)
    refusals_.record(made, *seed_, outcome.verdict > Verdict::fail);
}

/// By the count alone, since each takes far longer than a usual case.
Reach Source::reach() const {
  if (op_ == nullptr) return Reach::usual;
  if (produced_ % 16 == 14) return Reach::high_rank;
  if (produced_ % 32 == 22) return Reach::many_repeats;
  // A framework can take seconds over a long axis, and it is native code that keeps offsets in narrow
  // integers.
  const bool is_native = info_.unsafe_memory && info_.standalone_backward;
  const Index period = is_native ? 32 : 256;
  return produced_ % period == period - 6 ? Reach::long_axis : Reach::usual;
}

/// The first cases are plain, and the catalogue's generators have awkward values of their own.
bool Source::wants_special_values() const {
  return op_ != nullptr ? produced_ % 16 == 12 : produced_ > 2 && produced_ % 2 == 0;
}

/// After the members with one size at its highest, which must stay plain.
std::optional<Trigger> Source::trigger_for(const Case& made) const {
  using enum Trigger;
  constexpr std::array turns{sentinel, non_finite, uncovered, sentinel, tiny};
  const Index period = op_ != nullptr ? 8 : 2;
  if (produced_ % period != 1 || produced_ < 3 + (family_ ? std::ssize(family_->sizes().dims) * 3 / 2 : 0))
    return std::nullopt;
  const Trigger trigger = turns[produced_ / period % turns.size()];
  if (trigger == non_finite) return info_.runs_users_op(made) ? std::optional(trigger) : std::nullopt;
  const bool may_spoil =
      info_.takes_bad_indices(made) && !settings_.skipped.classes.contains(Trait::bad_index);
  return trigger == tiny || may_spoil ? std::optional(trigger) : std::nullopt;
}

std::optional<Case> Source::generated() {
  Case made = generate_case(*op_, draw_, produced_ > 0, reach());
  run_reference(made, made.inputs);
  // Frameworks have other kernels for float32 than for float64.
  const bool narrow = !info_.is_reference && !info_.is_users_own(op_->name()) && draw_.one_in(4);
  if (settings_.dtype || narrow) convert_floats(made, settings_.dtype.value_or(DType::float32));
  const Index twist = produced_ > 0 ? draw_.below(12) : 0;
  if (twist >= 10) plant_bad_index(made, draw_);
  if (twist == 9) grow_graph(made, draw_);
  return made;
}

std::optional<Case> Source::mutated() {
  if (produced_ == 0) return seed_;
  // Enough for a 16-bit offset to wrap, where calls are cheap.
  std::optional<Case> made = mutate(*seed_, info_.unsafe_memory ? 150'000 : 20'000, draw_);
  if (!made || (may_be_refused(*made) && refusals_.predicts(*made, *seed_, draw_))) return std::nullopt;
  if (made->has_reference()) run_reference(*made, made->inputs);
  // A guessed index can only show a crash, which takes native code.
  const auto is_stated = [](const auto& rule) { return !rule.second.is_guess; };
  const bool knows_indices = info_.takes_bad_indices(*made) &&
                             (info_.unsafe_memory || std::ranges::all_of(made->index_rules, is_stated));
  if ((made->has_reference() || knows_indices) && draw_.one_in(6)) plant_bad_index(*made, draw_);
  return made;
}

std::optional<Case> Source::candidate(bool is_first_try) {
  try {
    std::optional<Case> made;
    if (family_) {
      const bool is_spoilt = produced_ % 3 == 2;
      const Index most = most_searched_elements(family_->sizes());
      if (info_.reserves_rows && is_first_try && produced_ % 24 == 8 && (made = far_member(*family_, draw_)))
        return made;
      if (is_first_try && produced_ % 3 == 0 && produced_ > 3)
        made = member_beyond_its_indices(*family_, draw_);
      if (!made)
        made = is_first_try && !is_spoilt ? family_->numbered(produced_ - produced_ / 3, draw_, true, most)
                                          : family_->drawn(draw_, true, most);
      if (produced_ > 0 && produced_ % 4 != 2) redraw_patterns(*made, draw_);
      if (is_spoilt && !settings_.skipped.classes.contains(Trait::bad_index))
        plant_bad_index_for(info_, *made, draw_);
    } else {
      made = seed_ ? mutated() : generated();
    }
    if (!made || adapt_to_target(*made, info_)) return std::nullopt;
    if (wants_special_values() && !made->expect.error && !made->expect.outputs &&
        made->expect.gradients.empty()) {
      Draw own(random_bits(settings_.seed + stable_hash(made->op_label()), special_draws_++));
      if (plant_special_values(*made, produced_ / 2, own) && made->has_reference())
        run_reference(*made, made->inputs);
    }
    if (op_ != nullptr) allow_for_long_sums(*made);
    made->notes.clear();
    return made;
  } catch (const OpError&) {
    return std::nullopt;
  }
}

std::optional<Attempt> Source::next(Task /*task*/, Target& target, Clock::time_point deadline,
                                    const std::vector<Features>& avoided) {
  if (produced_ == 0) survey(target, deadline);
  // Every other case is left to chance, or the rare corners would crowd out the common ground.
  const int wanted = produced_ % 2 == 1 && !family_ ? 8 : 1;
  std::optional<Case> best;
  Features best_features;
  double best_score = -1;
  for (int attempt = 0, found = 0; attempt < 32 && found < wanted; ++attempt) {
    std::optional<Case> made = candidate(attempt == 0);
    if (!made) continue;
    Features features = features_of(*made);
    const auto would_recur = [&](const Features& costly) {
      return !costly.empty() && std::ranges::includes(features, costly) && !draw_.one_in(8);
    };
    if (settings_.skipped.covers(features) || std::ranges::any_of(avoided, would_recur)) continue;
    ++found;
    double score = has_filled_case_ ? 0 : 1;
    for (const auto& key : combinations(features)) {
      const bool is_pair = key.first != key.second;
      const Trait trait = key.first.trait;
      const bool is_awkward_value =
          !is_pair && (trait == Trait::zeros || trait == Trait::ties || trait == Trait::extreme);
      const int tries = seen_.contains(key) ? seen_.at(key) : 0;
      // Whether awkward values meet in the right place takes a few tries; an attribute shows at the first.
      score += is_awkward_value ? 3.0 / (1 + tries) : (tries > 0 ? 0 : (is_pair ? 0.05 : 1));
    }
    // An empty tensor has no values, so its other features are not really tried.
    if (features.contains(Trait::empty))
      score = score / 8 + (emptiness_seen_.contains(emptiness(features)) ? 0 : 3);
    if (score <= best_score) continue;
    best = std::move(made);
    best_features = std::move(features);
    best_score = score;
  }
  const bool is_filled = !best_features.contains(Trait::empty);
  for (const auto& key : combinations(best_features)) {
    const Features pair{key.first, key.second};
    if (is_filled || pair.contains(Trait::empty) || !emptiness(pair).empty()) ++seen_[key];
  }
  has_filled_case_ = has_filled_case_ || is_filled;
  emptiness_seen_.insert(emptiness(best_features));
  // Last, so that a sentinel does not count as having tried the other bad indices.
  if (const std::optional<Trigger> trigger = best && !best->far ? trigger_for(*best) : std::nullopt) {
    Draw own(random_bits(settings_.seed + stable_hash(best->op_label()), ~produced_));
    if (Case planted = *best;
        plant(*trigger, planted, own) && !settings_.skipped.covers(features_of(planted)))
      best = planted;
  }
  const std::string label = fmt::format("fuzz-{}", produced_++);
  if (!best) return std::nullopt;
  best->name = family_ ? CaseFamily::member_name(family_->name(), label) : best->op_label() + "/" + label;
  return Attempt{*best, may_be_refused(*best)};
}

}  // namespace gradcheck
