#include "fuzz/harness/gradient_budget.h"

#include <bit>

// The linker defines these around the coverage counters of the user's code, which libFuzzer clears for each
// input. NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
[[gnu::weak]] extern std::uint8_t __start___sancov_cntrs[];
[[gnu::weak]] extern std::uint8_t __stop___sancov_cntrs[];
}
// NOLINTEND(bugprone-reserved-identifier)

namespace gradcheck {
namespace {

/// In elements.
constexpr double overhead_of_a_call = 500;
/// What an input earns, in calls of its own size.
constexpr double calls_earned = 0.25;

std::span<std::uint8_t> coverage_counters() { return {__start___sancov_cntrs, __stop___sancov_cntrs}; }

}  // namespace

bool GradientBudget::adds_coverage() {
  const std::span<const std::uint8_t> counters = coverage_counters();
  counts_seen_.resize(counters.size());
  bool adds = false;
  for (std::size_t k = 0; k < counters.size(); ++k) {
    const std::uint8_t order = std::bit_floor(counters[k]);
    adds = adds || (order & ~counts_seen_[k]) != 0;
    counts_seen_[k] |= order;
  }
  return adds;
}

/// Coverage does not show a size or an index that outgrows a narrow integer.
bool GradientBudget::has_new_sizes(const Case& made) {
  bool is_new = false;
  std::uint64_t place = stable_hash(made.nodes[0].op);
  const auto note = [&](Index size) {
    is_new =
        sizes_seen_.insert(random_bits(++place, std::bit_width(static_cast<std::uint64_t>(size)))).second ||
        is_new;
  };
  for (const Tensor& input : made.inputs) {
    for (const Index size : input.shape()) note(size);
    if (!input.is_float())
      note(input.size() > 0 && !made.expect.error ? std::ranges::max(input.integers()) : 0);
  }
  return is_new;
}

bool GradientBudget::grants(const Case& made, bool is_finite) {
  credit_ += calls_earned * (overhead_of_a_call + static_cast<double>(made.element_count()));
  const bool reaches_new_code = adds_coverage();
  return has_new_sizes(made) || reaches_new_code || credit_ > 0 || (!is_finite && non_finite_left_-- > 0);
}

Outcome GradientBudget::spend_on(const std::function<Outcome()>& check) {
  const std::vector<std::uint8_t> counts(coverage_counters().begin(), coverage_counters().end());
  Outcome outcome = check();
  // The backward pass of a bad index is reached by the check alone, which then makes only a few calls.
  if (outcome.was_refused) return outcome;
  std::ranges::copy(counts, coverage_counters().begin());
  credit_ -= static_cast<double>(outcome.forward_calls + 2 * outcome.gradient_calls) *
             (overhead_of_a_call + static_cast<double>(outcome.elements));
  return outcome;
}

}  // namespace gradcheck
