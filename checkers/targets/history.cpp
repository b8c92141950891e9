#include "checkers/targets/history.h"

namespace gradcheck {

void History::add(Case ran, bool failed) {
  constexpr Index first_cases = 32;
  constexpr Index most_cases = 4096;
  constexpr Index most_elements = Index{1} << 22;
  if (ran.element_count() > most_elements) return;
  elements_ += ran.element_count();
  ran.after.clear();
  kept_.push_back({std::make_shared<const Case>(std::move(ran)), failed});
  while (std::ssize(kept_) > most_cases || elements_ > 2 * most_elements) {
    const auto dropped = kept_.begin() + std::min(first_cases, std::ssize(kept_) - 2);
    elements_ -= dropped->ran->element_count();
    kept_.erase(dropped);
  }
}

}  // namespace gradcheck
