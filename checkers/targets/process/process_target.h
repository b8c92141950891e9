#pragma once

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
  void wake() override;
  bool refresh() override;
  std::optional<std::string> script(const Request& request, const std::string& assertion) override;

  /// Sets the launch's `opening`, for the worker that runs too.
  void open_with(std::string request);
  /// The reply to a request that concerns no case, both as JSON text.
  std::string ask(const std::string& request);

 private:
  void start(std::unique_ptr<ChildProcess> greeted = nullptr);
  template <class Decode>
  auto exchange(const wire::Frame& frame, const Decode& decode);
  [[nodiscard]] std::size_t batch_size(const Request& request, std::size_t first) const;

  Launch launch_;
  Seconds timeout_;
  std::unique_ptr<ChildProcess> child_;
  std::optional<TargetInfo> info_;
  const Case* case_ = nullptr;
  int cases_served_ = 0;
  std::array<double, 3> seconds_per_query_{};  ///< By order; 0 until measured.
  std::size_t bytes_per_answer_ = 0;
};

}  // namespace gradcheck
