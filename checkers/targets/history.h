#pragma once

#include <deque>

#include "checkers/targets/target.h"

namespace gradcheck {

/// What one worker has run. Of a long life it keeps the start, where caches are filled and buffers sized, and
/// the end.
class History {
 public:
  void add(Case ran, bool failed);
  [[nodiscard]] std::vector<Earlier> cases() const { return {kept_.begin(), kept_.end()}; }

  std::optional<TargetLost> loss;  ///< How the worker ended.
  /// Failures that were shown to need no earlier case. The next worker inherits them.
  std::set<std::string> standing_alone;

 private:
  std::deque<Earlier> kept_;
  Index elements_ = 0;
};

/// A short subsequence of `items` that still `shows` what the whole does, found by delta debugging.
template <class Item, class Shows>
std::vector<Item> fewest(std::vector<Item> items, const Shows& shows) {
  for (Index chunk = (std::ssize(items) + 1) / 2; chunk > 0; chunk = chunk == 1 ? 0 : (chunk + 1) / 2) {
    for (Index end = std::ssize(items); end > 0 && chunk < std::ssize(items); end -= chunk) {
      std::vector<Item> rest = items;
      rest.erase(rest.begin() + std::max<Index>(end - chunk, 0), rest.begin() + end);
      if (shows(rest)) items = std::move(rest);
    }
  }
  return items;
}

}  // namespace gradcheck
