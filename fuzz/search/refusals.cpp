#include "fuzz/search/refusals.h"

#include <bit>

namespace gradcheck {
namespace {

std::vector<std::string> circumstances_of(const Case& tried, const Case& seed) {
  constexpr Index last_exact_size = 4;
  std::vector<std::string> found;
  if (tried.membership) {
    const auto& sizes = tried.membership->sizes;
    for (auto size = sizes.begin(); size != sizes.end(); ++size) {
      const Index value = size->second;
      const Index band = value <= last_exact_size
                             ? value
                             : static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(value)));
      found.push_back(fmt::format("{} up to {}", size->first, band));
      if (value % 2 == 1) found.push_back(size->first + " odd");
      for (auto other = sizes.begin(); other != sizes.end(); ++other) {
        if (value > other->second) found.push_back(size->first + " over " + other->first);
        if (value > 0 && other->second % value != 0)
          found.push_back(size->first + " does not divide " + other->first);
      }
    }
  }
  for (std::size_t i = 0; i < tried.inputs.size(); ++i) {
    const Tensor& input = tried.inputs[i];
    if (!identical(input, seed.inputs[i])) found.push_back(fmt::format("input {} changed", i));
    if (input.is_float() && std::ranges::count(input.floats(), 0.0) > 0)
      found.push_back(fmt::format("input {} has zeros", i));
  }
  return found;
}

}  // namespace

void Refusals::record(const Case& tried, const Case& seed, bool was_refused) {
  for (const std::string& circumstance : circumstances_of(tried, seed)) {
    Tally& tally = tallies_[circumstance];
    ++(was_refused ? tally.refused : tally.taken);
  }
}

bool Refusals::predicts(const Case& candidate, const Case& seed, Draw& draw) const {
  Index worst = 0;
  for (const std::string& circumstance : circumstances_of(candidate, seed)) {
    const auto tally = tallies_.find(circumstance);
    if (tally != tallies_.end() && tally->second.taken == 0)
      worst = std::max<Index>(worst, tally->second.refused);
  }
  // One refusal may have had another cause.
  return worst > 1 && !draw.one_in(2 * worst * worst);
}

}  // namespace gradcheck
