#pragma once

#include <map>

#include "checkers/values/differences/probe.h"

namespace gradcheck {

/// Whether the subject is like a model: each call is dear, and its inputs are too many to take one by one.
bool is_model(const Differencer& differencer);

/// Clears the inputs of a model in groups. A move of a million elements feels curvature and crosses kinks, so
/// the step is shortened until the mismatch goes, or lasts. It never convicts.
class GroupSearch {
 public:
  GroupSearch(const Differencer& differencer, const Trial& base, double mean_weight, std::uint64_t seed);

  /// Clears groups until it meets a mismatch that lasts, and follows that to one element.
  std::optional<Term> next_suspect();
  /// Whether the gradient is right along these moves, as finely as the outputs' rounding allows.
  [[nodiscard]] bool clears(Direction direction) const;

  /// By place, for each input that needs no probe of its own.
  std::map<int, double> bounds;

 private:
  struct Look {
    std::size_t step = 0;   ///< In `model::group_steps`.
    double lean = 0;        ///< The claimed slope less the measured one.
    double from_sizes = 0;  ///< The part of the bound that is not the outputs' rounding.
    double bound = 0;
    bool moved = false;

    [[nodiscard]] bool agrees() const { return std::abs(lean) <= bound; }
  };
  struct Group {
    std::vector<int> places;
    std::size_t first_step = 0;
    std::optional<Look> mismatch = {};  ///< If one is known to last.
  };
  struct Settlement {
    Look look;
    bool lasts = false;
    bool has_overturned = false;  ///< It is fine enough to have seen the mismatch of a longer step.
  };

  [[nodiscard]] Direction direction_of(std::span<const int> places) const;
  [[nodiscard]] Look look_along(const Direction& direction, std::size_t step) const;
  [[nodiscard]] Settlement settle(const Direction& direction, std::size_t first_step) const;
  [[nodiscard]] Term worst_element(int place, Look mismatch) const;
  void halve(const Group& group, const Look& mismatch);
  void accept(const Group& group, const Settlement& settlement);

  const Differencer& differencer_;
  const Subject& subject_;
  const Trial& base_;
  std::uint64_t seed_;
  std::map<int, Yardstick> yardsticks_;
  std::vector<Group> open_;
};

}  // namespace gradcheck
