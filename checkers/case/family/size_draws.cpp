#include "checkers/case/family/size_draws.h"

#include <set>

namespace gradcheck {
namespace {

constexpr std::array<Index, 16> prime_sizes{2, 3, 5, 7, 11, 13, 17, 19, 23, 31, 37, 61, 97, 131, 251, 1009};
constexpr std::array<Index, 11> tile_sizes{4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096};
constexpr std::array<Index, 4> narrow_integer_limits{128, 256, 32768, 65536};

/// The elements that the inputs of a case may have. A check's time grows with them.
constexpr double small_case = 0x1p11;
constexpr double medium_case = 0x1p14;
constexpr double large_case = 0x3p16;
/// Beside one long size, the others stay below this, since outputs can be as large as their product.
constexpr Index longest_other_size = 1025;

Index any_size(const SizeOptions& options, Draw& draw) {
  if (!options.listed.empty()) return options.listed[draw.below(std::ssize(options.listed))];
  const Index span = options.high - options.low;
  return options.low + draw.below(span < INT64_MAX ? span + 1 : span);
}

/// One of the `marks` that the range holds, or up to `reach` beside it.
Index size_near(std::span<const Index> marks, Index reach, const SizeOptions& options, Draw& draw) {
  std::vector<Index> inside;
  for (const Index mark : marks) {
    for (Index size = mark - reach; size <= mark + reach; ++size) {
      if (size >= options.low && size <= options.high) inside.push_back(size);
    }
  }
  return inside.empty() ? any_size(options, draw) : inside[draw.below(std::ssize(inside))];
}

Index low_size(const SizeOptions& options, Draw& draw) {
  const Index least = options.at_least(1);
  return options.at_most(least + std::min(draw.below(6), options.high - least));
}

Index telling_size(const SizeOptions& options, Draw& draw) {
  if (options.low == options.high || !options.listed.empty()) return any_size(options, draw);
  switch (draw.below(16)) {
    case 5: return options.low;
    case 6: return options.at_least(1);
    case 7: return options.high;
    case 8:
    case 9: return size_near(prime_sizes, 0, options, draw);
    case 10:
    case 11:
    case 12: return size_near(tile_sizes, 1, options, draw);
    case 13: return size_near(narrow_integer_limits, 1, options, draw);
    case 14:
    case 15: return any_size(options, draw);
    default: return low_size(options, draw);
  }
}

Index long_size(const SizeOptions& options, Draw& draw) {
  if (!options.listed.empty()) return any_size(options, draw);
  const Index kind = draw.below(4);
  if (kind == 0) return options.high;
  if (kind == 1) return any_size(options, draw);
  return size_near(std::span(narrow_integer_limits).last(kind == 2 ? 4 : 2), 1, options, draw);
}

/// The next size from `wish` on that is not taken, if the options have one.
Index untaken_size(Index wish, const SizeOptions& options, std::set<Index>& taken) {
  while (taken.contains(wish) && wish < options.high) wish = options.at_least(wish + 1);
  taken.insert(wish);
  return wish;
}

/// Lowers sizes at random until the inputs fit. The size `kept` goes last, if it may at all.
std::optional<Sizes> fit_into(const SizeFamily& family, std::optional<Sizes> sizes, double budget,
                              std::size_t kept, double budget_for_kept, Draw& draw) {
  const std::size_t count = family.dims.size();
  const auto unavoidable = [&] {
    const std::optional<Sizes> lowest =
        family.settle([](std::size_t, const SizeOptions& options) { return options.at_least(1); });
    return lowest ? 4 * family.elements_at(*lowest).value_or(0) : 0;
  };
  const auto is_over = [&](double limit) {
    const double elements = sizes ? family.elements_at(*sizes).value_or(0) : 0;
    return elements > limit && elements > limit + unavoidable();
  };
  const std::size_t first = draw.below(static_cast<Index>(count));
  Draw lowering(draw.seed());
  for (std::size_t step = 0; step < 2 * count && is_over(budget); ++step) {
    const std::size_t dim = (first + step) % count;
    Index& size = sizes->at(family.dims[dim].name);
    if (dim != kept) size = std::min(size, step < count ? lowering.between(2, 9) : 1);
    sizes = family.nearest(*sizes);
  }
  for (int step = 0; kept < count && step < 64 && is_over(budget_for_kept); ++step) {
    sizes->at(family.dims[kept].name) /= 2;
    sizes = family.nearest(*sizes);
  }
  return sizes && family.elements_at(*sizes) ? std::move(sizes) : std::nullopt;
}

}  // namespace

std::optional<Sizes> distinct_sizes(const SizeFamily& family) {
  std::set<Index> taken;
  std::optional<Sizes> sizes = family.settle([&](std::size_t, const SizeOptions& options) {
    return untaken_size(options.at_least(2), options, taken);
  });
  Draw draw(0);
  return fit_into(family, std::move(sizes), large_case, family.dims.size(), 0, draw);
}

std::optional<Sizes> sizes_with_highest(const SizeFamily& family, std::size_t dim, Draw& draw, Index most) {
  const double longest_check = std::min(0x1p22, static_cast<double>(most));
  std::optional<Sizes> sizes = family.settle([&](std::size_t k, const SizeOptions& options) {
    return k == dim ? options.high : options.at_most(std::max(draw.between(2, 5), options.at_least(1)));
  });
  return fit_into(family, std::move(sizes), medium_case, dim, longest_check, draw);
}

std::optional<Sizes> draw_sizes(const SizeFamily& family, Draw& draw, Index most) {
  const Index effort = draw.below(256);
  const bool is_unbounded = effort == 255;
  const bool is_large = effort >= lowest_large_effort;
  const double usual = is_large ? large_case : (effort >= 150 ? medium_case : small_case);
  const auto featured = static_cast<std::size_t>(draw.below(std::ssize(family.dims)));
  const bool all_differ = draw.one_in(4);
  std::set<Index> taken;
  std::optional<Sizes> sizes = family.settle([&](std::size_t dim, const SizeOptions& options) {
    Index size = is_large && dim == featured ? long_size(options, draw) : telling_size(options, draw);
    if (!is_unbounded && dim != featured && size > longest_other_size) size = low_size(options, draw);
    return all_differ ? untaken_size(size, options, taken) : size;
  });
  const double budget = is_unbounded ? static_cast<double>(most) : std::min(usual, static_cast<double>(most));
  return fit_into(family, std::move(sizes), budget, featured, budget, draw);
}

}  // namespace gradcheck
