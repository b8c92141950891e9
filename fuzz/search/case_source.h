#pragma once

#include "checkers/options.h"
#include "fuzz/cause.h"

namespace gradcheck {

struct Attempt {
  Case tried;
  bool may_be_refused = false;  ///< Nothing says that its op takes it.
  Ways left_out = {};
};

/// What a search does with an op, most urgent first.
enum class Task { plain_cases, shrinking, compiling, searching };

/// A repeatable stream of cases: it depends on the seed and on the verdicts alone.
class CaseSource {
 public:
  virtual ~CaseSource() = default;

  [[nodiscard]] virtual bool offers(Task task) const { return task == Task::searching; }
  /// Nothing if no case could be made this time. `avoided` are faults that cost a worker each time.
  virtual std::optional<Attempt> next(Task task, Target& target, Clock::time_point deadline,
                                      const std::vector<Features>& avoided) = 0;
  /// Why a failure is none here; empty if it is one.
  virtual std::string excuse(const Case& /*failed*/, const Outcome& /*outcome*/, Target& /*target*/,
                             const CheckOptions& /*options*/) const {
    return "";
  }
  virtual void learn(const Case& tried, const Outcome& outcome) = 0;
};

}  // namespace gradcheck
