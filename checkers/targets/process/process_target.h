#pragma once

#include <deque>
#include <memory>

#include "checkers/targets/process/child_process.h"

namespace gradcheck {

/// A target behind the worker protocol. The worker starts when it is first needed and persists.
class ProcessTarget : public Target {
 public:
  /// `timeout` is for each round trip.
  ProcessTarget(Launch launch, Seconds timeout) : launch_(std::move(launch)), timeout_(timeout) {}

  const TargetInfo& info() override;
  Loaded load(const Case& loaded) override;
  std::vector<Answer> run(const Request& request) override;
  Later<Replies> start(std::shared_ptr<const Plan> plan) override;
  void wake() override;
  bool refresh() override;
  std::optional<std::string> script(const Request& request, const std::string& assertion) override;
  std::string experiment(const Request& request, const std::string& question) override;

  /// Sets the launch's `opening`, for the worker that runs too.
  void open_with(std::string request);
  /// The reply to a request that concerns no case, both as JSON text.
  std::string ask(const std::string& request);

 private:
  /// A plan that has been sent, and in time what came of it.
  struct Errand {
    std::shared_ptr<const Plan> plan;
    std::size_t lane = 0;
    Replies replies = {};
    std::exception_ptr loss = nullptr;
  };

  void launch(std::shared_ptr<ChildProcess> greeted = nullptr);
  template <class Work>
  auto converse(const Work& work);
  template <class Decode>
  auto exchange(const wire::Frame& frame, const Decode& decode);
  std::vector<Answer> run_once(const Request& request, std::span<const Query> queries);
  std::shared_ptr<Errand> send(std::shared_ptr<const Plan> plan);
  /// Takes in replies, until only so many errands are under way.
  void collect(std::size_t left = 0);
  [[nodiscard]] wire::Payload room(std::size_t lane = 0) const;
  [[nodiscard]] std::size_t batch_size(const Request& request, std::size_t first) const;

  Launch launch_;
  Seconds timeout_;
  Seconds time_for_size_{0};  ///< Added to it, so that a large case does not pass for a hang.
  std::shared_ptr<ChildProcess> child_;
  std::deque<std::shared_ptr<Errand>> under_way_;
  std::optional<TargetInfo> info_;
  const Case* case_ = nullptr;
  int cases_served_ = 0;
  std::array<double, 3> seconds_per_query_{};  ///< By order; 0 until measured.
  std::array<std::size_t, 3> bytes_per_answer_{};
};

}  // namespace gradcheck
