#include "fuzz/search/source.h"

#include "checkers/case/generator.h"
#include "checkers/case/reference.h"
#include "fuzz/search/mutate.h"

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

bool is_about_emptiness(const Feature& feature) {
  return feature.trait == Trait::empty || feature.trait == Trait::empty_tensor;
}

}  // namespace

Source::Source(const Op& op, const SourceSettings& settings, const TargetInfo& info)
    : op_(&op), settings_(settings), info_(info), draw_(stable_hash(op.name(), settings.seed)) {}

Source::Source(Case seed, const SourceSettings& settings, const TargetInfo& info)
    : seed_(std::move(seed)),
      settings_(settings),
      info_(info),
      draw_(stable_hash(seed_->name, settings.seed)) {}

std::optional<Case> Source::candidate() {
  try {
    if (seed_ && produced_ == 0) return seed_;
    Case made = seed_ ? mutate(*seed_, draw_) : generate_case(*op_, draw_, produced_ > 0);
    if (made.has_reference()) run_reference(made, made.inputs);
    // Frameworks have other kernels for float32 than for float64.
    const bool narrow =
        op_ != nullptr && !info_.is_reference && !info_.is_users_own(op_->name()) && draw_.one_in(4);
    if (op_ != nullptr && (settings_.dtype || narrow))
      convert_floats(made, settings_.dtype.value_or(DType::float32));
    const Index twist = made.has_reference() && produced_ > 0 ? draw_.below(12) : 0;
    if (twist >= 10) plant_bad_index(made, draw_);
    if (twist == 9 && op_ != nullptr) grow_graph(made, draw_);
    if (adapt_to_target(made, info_)) return std::nullopt;
    made.notes.clear();
    return made;
  } catch (const OpError&) {
    return std::nullopt;
  }
}

std::optional<Case> Source::next(const std::vector<Cause>& avoided) {
  // Every other case is left to chance, or the rare corners would crowd out the common ground.
  const int wanted = produced_ % 2 == 1 ? 8 : 1;
  std::optional<Case> best;
  Features best_features;
  double best_score = -1;
  for (int attempt = 0, found = 0; attempt < 32 && found < wanted; ++attempt) {
    std::optional<Case> made = candidate();
    if (!made) continue;
    Features features = features_of(*made);
    const auto would_recur = [&](const Cause& cause) {
      return !cause.features.empty() && std::ranges::includes(features, cause.features) && !draw_.one_in(8);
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
    if (is_filled || is_about_emptiness(key.first) || is_about_emptiness(key.second)) ++seen_[key];
  }
  has_filled_case_ = has_filled_case_ || is_filled;
  emptiness_seen_.insert(emptiness(best_features));
  if (best) best->name = fmt::format("{}/fuzz-{}", best->op_label(), produced_);
  ++produced_;
  return best;
}

}  // namespace gradcheck
