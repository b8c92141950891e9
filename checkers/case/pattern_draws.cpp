#include "checkers/case/pattern_draws.h"

#include <cmath>
#include <numeric>

#include "checkers/case/family/size_family.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

constexpr double usual_density = 0.5;

/// `count` distinct numbers below `bound`, in order, in time that follows the count.
std::vector<Index> distinct_below(Index bound, Index count, Draw& draw) {
  std::vector<Index> chosen;
  for (Index k = 0; count > bound / 4 && k < bound; ++k) {
    if (draw.below(bound - k) < count - std::ssize(chosen)) chosen.push_back(k);
  }
  while (std::ssize(chosen) < count) {
    while (std::ssize(chosen) < count) chosen.push_back(draw.below(bound));
    std::ranges::sort(chosen);
    chosen.erase(std::unique(chosen.begin(), chosen.end()), chosen.end());
  }
  return chosen;
}

/// The flat places of a ragged array's entries. A row's length is `density` of the longest, on average.
std::vector<Index> ragged_places(const Shape& grid, double density, Draw& draw) {
  charge_elements({grid[0]});
  const double share = std::pow(density, 1.0 / (grid.rank() - 1));
  std::vector<Index> places(grid[0]);
  std::iota(places.begin(), places.end(), 0);
  for (int axis = 1; axis < grid.rank(); ++axis) {
    const double mean = share * static_cast<double>(grid[axis]);
    const Index reach = std::llround(std::min(mean, static_cast<double>(grid[axis]) - mean));
    for (const Index row : std::exchange(places, {})) {
      const Index length = std::min<Index>(std::llround(mean) + draw.between(-reach, reach), grid[axis]);
      for (Index k = 0; k < length; ++k) places.push_back(row * grid[axis] + k);
    }
  }
  if (places.empty() && density > 0 && grid.size() > 0) places.push_back(0);
  return places;
}

SparsePattern with_drawn_entries(SparsePattern pattern, double density, Draw& draw) {
  const Shape grid = pattern.grid();
  const Index batches = grid.size(0, pattern.batch_dims);
  const Index cells = grid.size(pattern.batch_dims, grid.rank());
  const double wanted = std::round(density * static_cast<double>(cells));
  const Index each = wanted >= static_cast<double>(cells)
                         ? cells
                         : std::max(static_cast<Index>(wanted), static_cast<Index>(density > 0));
  charge_elements({batches, each, grid.rank()});
  std::vector<Index> places;
  if (pattern.format == SparseFormat::ragged) places = ragged_places(grid, density, draw);
  for (Index batch = 0; batch < batches && pattern.format != SparseFormat::ragged; ++batch) {
    for (const Index cell : distinct_below(cells, each, draw)) places.push_back(batch * cells + cell);
  }
  pattern.indices = Tensor::uninitialised({std::ssize(places), grid.rank()}, pattern.indices.dtype());
  auto out = pattern.indices.writable_integers().begin();
  for (const Index place : places) out = std::ranges::copy(grid.coordinates(place), out).out;
  return pattern;
}

/// Draws what the rule leaves open about the axes, the block and the indices' dtype.
SparsePattern with_drawn_layout(const SparsePattern& old, Draw& draw) {
  SparsePattern pattern = old;
  PatternRule& rule = pattern.rule;
  const int spare = pattern.shape.rank() - pattern.least_width() - rule.batch_dims.value_or(0);
  if (!rule.dense_dims && !(pattern.is_compressed() && rule.batch_dims) && draw.one_in(3))
    rule.dense_dims = draw.small(0, spare);
  if (pattern.format == SparseFormat::coo && !rule.batch_dims && draw.one_in(4))
    rule.batch_dims = draw.small(0, spare - rule.dense_dims.value_or(0));
  if (!rule.index_dtype && draw.one_in(3) &&
      std::ranges::all_of(pattern.shape, [](Index size) { return fits(size, DType::int32); }))
    rule.index_dtype = DType::int32;
  pattern = laid_out(pattern);
  for (int k = 0; k < pattern.block.rank() && !rule.block; ++k)
    pattern.block =
        pattern.block.with(k, std::gcd(pattern.shape[pattern.batch_dims + k], draw.between(1, 4)));
  pattern.rule = old.rule;
  return pattern;
}

SparsePattern without_some_rows(const SparsePattern& full, Draw& draw) {
  const int axis = full.format == SparseFormat::ragged ? 0 : draw.small(full.batch_dims, full.width() - 1);
  const Index last = full.grid()[axis] - 1;
  const Index inner = draw.below(last + 1);
  const Index others = draw.pick<Index>({0, last, inner});
  std::vector<Index> kept;
  for (Index k = 0; k < full.count(); ++k) {
    if (full.entry(k)[axis] != inner && full.entry(k)[axis] != others) kept.push_back(k);
  }
  const SparsePattern thinned = full.with_entries(kept);
  return thinned.with_entries(thinned.even_entries());
}

/// Repeats or shuffles entries, alike in each batch.
SparsePattern uncoalesced(const SparsePattern& ordered, Draw& draw) {
  const Index batches = ordered.shape.size(0, ordered.batch_dims);
  const Index each = ordered.count() / batches;
  std::vector<Index> order(each);
  std::iota(order.begin(), order.end(), 0);
  const Index kind = draw.below(3);
  for (Index more = kind > 0 ? draw.between(1, 3) : 0; more > 0; --more) order.push_back(draw.below(each));
  std::ranges::sort(order);
  for (Index k = std::ssize(order) - 1; k > 0 && kind < 2; --k) std::swap(order[k], order[draw.below(k + 1)]);
  std::vector<Index> kept;
  for (Index batch = 0; batch < batches; ++batch) {
    for (const Index k : order) kept.push_back(batch * each + k);
  }
  return ordered.with_entries(kept);
}

SparsePattern awkward_pattern(const SparsePattern& old, Draw& draw) {
  constexpr double modest_count = 256;
  SparsePattern pattern = with_drawn_layout(old, draw);
  const double most = std::max(2 * static_cast<double>(old.count()), modest_count) /
                      static_cast<double>(std::max<Index>(pattern.shape.size(0, pattern.width()), 1));
  const double density = old.rule.density.value_or(std::min(draw.pick({0.1, 0.3, 0.5, 0.8, 1.0}), most));
  pattern = with_drawn_entries(pattern, draw.one_in(12) ? 0 : density, draw);
  if (pattern.count() > 0 && pattern.width() > pattern.batch_dims && draw.one_in(4))
    pattern = without_some_rows(pattern, draw);
  if (pattern.count() > 0 && pattern.format == SparseFormat::coo && old.rule.coalesced != true &&
      draw.one_in(2))
    pattern = uncoalesced(pattern, draw);
  return pattern;
}

/// Whether `draw_pattern` could have given it.
bool is_plain_pattern(const SparsePattern& pattern) {
  const SparsePattern plain = laid_out(pattern);
  return pattern.count() > 0 && pattern.is_sorted() && !pattern.has_repeats() &&
         pattern.width() == plain.width() && pattern.batch_dims == plain.batch_dims &&
         pattern.block == plain.block && pattern.indices.dtype() == plain.indices.dtype();
}

/// Of the kind that the input has had.
Tensor values_for(const Case& changed, int input, const SparsePattern& pattern, Draw& draw) {
  const Tensor& old = changed.inputs[input];
  const InputTraits traits = changed.traits_of(input);
  const Tensor blank =
      Tensor::placeholder(pattern.value_shape() + (traits.is_complex ? Shape{2} : Shape()), old.dtype());
  if (const auto rule = changed.index_rules.find(input); rule != changed.index_rules.end()) {
    require(rule->second.admits(blank.shape()), "no valid values exist");
    return draw_valid(blank, rule->second, draw);
  }
  if (!old.is_float()) {
    Tensor values = Tensor::zeros(blank.shape(), old.dtype());
    for (Index& value : values.writable_integers())
      value = old.size() > 0 ? old.integers()[draw.below(old.size())] : 0;
    return values;
  }
  Domain domain;
  if (traits.range) {
    std::tie(domain.low, domain.high) = *traits.range;
  } else if (!traits.is_drawn && old.size() > 0) {
    const auto [low, high] = std::ranges::minmax(old.floats());
    if (std::isfinite(high - low)) domain = {.low = low, .high = high};
  }
  const ValueStyle style = draw.one_in(5) ? ValueStyle::zeros : ValueStyle::plain;
  const Tensor values = generate_values(blank, floats_in("", domain), style, draw);
  return traits.misfit(values) ? values : traits.moved_into_domain(values);
}

}  // namespace

SparsePattern laid_out(SparsePattern pattern) {
  const PatternRule& rule = pattern.rule;
  const int rank = pattern.shape.rank();
  const std::string_view format = name_of(pattern.format);
  const int needed = pattern.least_width() + rule.batch_dims.value_or(0);
  const bool is_rest_dense =
      pattern.format == SparseFormat::ragged || (pattern.is_compressed() && rule.batch_dims);
  const int width = rank - rule.dense_dims.value_or(is_rest_dense ? std::max(rank - needed, 0) : 0);
  require(width >= needed || (pattern.format == SparseFormat::coo && width == rule.batch_dims),
          "a {} tensor like this needs {} coordinates for each entry, but has {}", format, needed,
          std::max(width, 0));
  require(!pattern.is_compressed() || !rule.batch_dims || width == needed,
          "a {} tensor has 2 axes between its batch and its dense ones, but this has {}", format,
          width - rule.batch_dims.value_or(0));
  pattern.batch_dims = pattern.is_compressed() ? width - 2 : rule.batch_dims.value_or(0);
  pattern.indices = Tensor::zeros({0, width}, rule.index_dtype.value_or(DType::int64));
  for (const Index size : pattern.shape.before(width))
    require(fits(size, pattern.indices.dtype()), "the size {} does not fit in int32", size);
  (void)pattern.shape.size();  // A framework counts the elements in 64 bits too.
  if (!pattern.has_blocks()) return pattern;
  const Shape matrix = pattern.shape.between(width - 2, width);
  pattern.block = rule.block.value_or(Shape{2 - matrix[0] % 2, 2 - matrix[1] % 2});
  require(matrix[0] % pattern.block[0] == 0 && matrix[1] % pattern.block[1] == 0,
          "blocks of {} do not tile a matrix of {}", pattern.block, matrix);
  return pattern;
}

SparsePattern draw_pattern(const SparsePattern& pattern, Draw& draw) {
  return with_drawn_entries(laid_out(pattern), pattern.rule.density.value_or(usual_density), draw);
}

void redraw_patterns(Case& changed, Draw& draw) {
  const SparsePattern* last = nullptr;
  for (int i = 0; i < std::ssize(changed.inputs); ++i) {
    const SparsePattern* const old = changed.pattern_of(i);
    if (old == nullptr) continue;
    const SizeFamily::Generated* const rule =
        changed.membership ? changed.membership->family->rule_for(changed, i) : nullptr;
    if (changed.membership && (rule == nullptr || rule->has_data)) continue;
    SparsePattern pattern = awkward_pattern(*old, draw);
    // Two operands with one pattern have a branch of their own, and some ops take no others.
    if (last != nullptr && last->format == old->format && last->shape == old->shape &&
        last->rule.has_form_of(old->rule) && draw.one_in(2)) {
      pattern = *last;
      pattern.rule = old->rule;
    }
    Tensor values = values_for(changed, i, pattern, draw);
    changed.set_sparse(i, std::move(pattern), std::move(values));
    last = changed.pattern_of(i);
    changed.may_be_refused = changed.may_be_refused || !is_plain_pattern(*last);
    changed.expect = {};
  }
}

bool spoil_pattern(Case& spoiled, Draw& draw) {
  std::vector<int> candidates;
  for (int i = 0; i < std::ssize(spoiled.inputs); ++i) {
    const SparsePattern* const pattern = spoiled.pattern_of(i);
    if (pattern != nullptr && pattern->rule.takes_bad_values && pattern->count() > 0 &&
        pattern->width() > pattern->batch_dims)
      candidates.push_back(i);
  }
  if (candidates.empty()) return false;
  const int input = candidates[draw.below(std::ssize(candidates))];
  SparsePattern pattern = *spoiled.pattern_of(input);
  const int axis =
      pattern.format == SparseFormat::ragged ? 0 : draw.small(pattern.batch_dims, pattern.width() - 1);
  Tensor column = Tensor::uninitialised({pattern.count()}, pattern.indices.dtype());
  for (Index k = 0; k < pattern.count(); ++k) column.writable_integers()[k] = pattern.entry(k)[axis];
  if (!spoil_one(column, {.size = pattern.grid()[axis]}, draw)) return false;
  pattern.indices = pattern.indices.copy();
  for (Index k = 0; k < pattern.count(); ++k)
    pattern.indices.writable_integers()[k * pattern.width() + axis] = column.integers()[k];
  spoiled.set_sparse(input, std::move(pattern), spoiled.inputs[input]);
  spoiled.expect = {};
  spoiled.crashes_only = true;
  return true;
}

}  // namespace gradcheck
