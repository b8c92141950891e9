#include "fuzz/search/campaign.h"

#include "ops/parallel.h"

namespace gradcheck {

Campaign::Campaign(std::vector<Source> sources, Findings& findings, SearchSettings settings)
    : settings_(std::move(settings)), triage_(findings, settings_, most_shrunk) {
  for (Source& source : sources) lanes_.push_back({std::move(source)});
}

void Campaign::run() {
  try {
    const Index lanes = std::ssize(lanes_);
    parallel_for(std::min(lanes, settings_.runs),
                 [&](Index k) { lanes_[k].source.survey(settings_.target(), settings_.deadline); });
    const Index per_round = (32 + lanes - 1) / lanes * lanes;
    while (started_ < settings_.runs && Clock::now() < settings_.deadline)
      round(std::min(per_round, settings_.runs - started_));
    triage_.confirm();
  } catch (const Interrupted&) {
    return;
  }
}

std::vector<std::string> Campaign::doubts() const {
  std::vector<std::string> all;
  for (const Lane& lane : lanes_) all.insert(all.end(), lane.source.doubts.begin(), lane.source.doubts.end());
  return all;
}

void Campaign::round(Index count) {
  const Index lanes = std::ssize(lanes_);
  const auto for_each_lane = [&](const auto& step) {
    parallel_for(std::min(lanes, count), [&](Index lane) {
      for (Index k = lane; k < count; k += lanes) step(lanes_[lane], k);
    });
  };
  std::vector<std::optional<Case>> cases(count);
  for_each_lane([&](Lane& lane, Index k) { cases[k] = lane.source.next(lane.history.costly); });
  started_ += count;

  std::vector<std::optional<Failing>> failures(count);
  std::vector<std::optional<bool>> were_refused(count);
  parallel_for(count, [&](Index k) {
    if (!cases[k] || Clock::now() > settings_.deadline) return;
    Lane& lane = lanes_[k % lanes];
    Outcome outcome = triage_.try_case(*cases[k], lane.source.may_be_refused(*cases[k]), settings_.options);
    if (outcome.verdict == Verdict::inconclusive && Clock::now() > settings_.deadline) return;
    // Outputs of NaN are as good as a refusal.
    were_refused[k] = outcome.verdict == Verdict::unsupported || outcome.verdict == Verdict::inconclusive;
    ++verdicts[static_cast<std::size_t>(outcome.verdict)];
    if (outcome.verdict == Verdict::fail) {
      failures[k] = Failing{*cases[k], std::move(outcome)};
      // With a case of its own in the round, a lane need not wait for the others.
      if (count <= lanes) triage_.take(lane.history, *std::exchange(failures[k], std::nullopt));
    }
    settings_.on_progress();
  });
  for_each_lane([&](Lane& lane, Index k) {
    if (were_refused[k]) lane.source.learn(*cases[k], *were_refused[k]);
    if (failures[k]) triage_.take(lane.history, std::move(*failures[k]));
  });
  throw_if_interrupted();
}

}  // namespace gradcheck
