// The experiments that a worker runs on a failed call. The adapter's side is places/inquiry.py.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "checkers/diagnosis/balance.h"
#include "checkers/function/session.h"
#include "checkers/io/json.h"

namespace gradcheck {

/// The worker could not run one.
struct ExperimentFailed {
  std::string reason;
};

struct Suspect {
  enum class Kind { op, rule, tangent, hook, module, nan, write, dy, throws, cut };
  Kind kind;
  int number;  ///< Cuts are numbered apart.
  std::vector<Place> places;
  std::string name = {};
  Index extent = 0;  ///< Of a module: how many ops it runs.

  /// The worker's backward pass is protected from it, unless it is named as the faulty one.
  [[nodiscard]] bool is_mended() const {
    return kind == Kind::nan || kind == Kind::write || kind == Kind::dy;
  }
};

struct BackwardPass {
  std::vector<Suspect> suspects;  ///< By number.
  double claim = 0;               ///< The slope along the direction.
  std::optional<int> alone = {};  ///< The one op that it consists of.
};

struct Values {
  Balance objective;  ///< Its `claim` is left empty.
  std::map<int, Balance> flows = {};
  std::string returns = {};  ///< Where a value that has left the graph unseen comes back.
};

class Experiments {
 public:
  Experiments(Target& target, const CheckOptions& options, Case failed, Request failed_call);

  /// Loads the case in float64. If it does not run so, it stays as it is.
  void widen();
  void use_own_dtypes();
  [[nodiscard]] DType arithmetic() const { return loaded_->precision(); }

  /// Random weights, and a plain call.
  void call_at_random(std::uint64_t seed);
  /// With its manner and layouts, if the case is in its own dtypes.
  void call_as(const Request& failed_call);
  /// Each entry moves by about its tensor's size.
  void aim_at_random(const std::vector<int>& inputs, std::uint64_t seed);
  void aim_along(const std::vector<Term>& entries, const std::vector<int>& wrt);

  BackwardPass differentiate(bool by_module = false);
  /// By the latest backward pass, or by a new one. NaN if that throws.
  double claim(std::optional<int> faulty = {});
  std::vector<Suspect> cuts();
  /// At so many of the steps.
  Values values(std::size_t count, const std::vector<int>& held, bool with_flows);

 private:
  bool load(const Case& chosen);
  Json ask(const nlohmann::ordered_json& question);

  Target& target_;
  Session session_;
  Clock::time_point deadline_;
  Case own_;
  std::optional<Case> wide_;
  const Case* loaded_ = nullptr;
  Tensors outputs_;
  Request call_;
  Point direction_;
};

}  // namespace gradcheck
