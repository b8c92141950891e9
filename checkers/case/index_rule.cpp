#include "checkers/case/index_rule.h"

namespace gradcheck {
namespace {

/// Calls `visit` with each run of the last axis.
template <class Visit>
void for_each_offset_row(Tensor& values, const Visit& visit) {
  const Index length = values.rank() > 0 ? values.shape().last() : 1;
  for (Index at = 0; at < values.size(); at += length) visit(values.writable_integers().subspan(at, length));
}

void pin_offsets(std::span<Index> row, Index size) {
  std::sort(row.begin(), row.end());
  row.front() = 0;
  row.back() = size;
}

Index up_to(Index highest, Draw& draw) { return draw.below(highest < INT64_MAX ? highest + 1 : highest); }

void draw_offset_row(std::span<Index> row, Index size, Draw& draw) {
  enum class Spread { random, also_random, even, one_long_run };
  const auto spread = static_cast<Spread>(draw.below(4));
  const Index runs = std::max<Index>(std::ssize(row) - 1, 1);
  const Index long_run = draw.below(runs);
  for (Index i = 0; i < std::ssize(row); ++i) {
    if (spread == Spread::even) {
      row[i] = size / runs * i;
    } else if (spread == Spread::one_long_run) {
      row[i] = i > long_run ? size : 0;
    } else {
      row[i] = up_to(size, draw);
    }
  }
  pin_offsets(row, size);
}

void draw_index_values(std::span<Index> values, Index size, Draw& draw) {
  enum class Spread { random, also_random, mostly_random, near_the_end, one_value, in_order };
  const auto spread = static_cast<Spread>(draw.below(6));
  const Index count = std::ssize(values);
  const Index favourite = draw.one_in(2) ? size - 1 : draw.below(size);
  for (Index i = 0; i < count; ++i) {
    if (spread == Spread::near_the_end) {
      values[i] = size - 1 - draw.below(std::min(size, count + 1));
    } else if (spread == Spread::one_value) {
      values[i] = favourite;
    } else {
      values[i] = spread == Spread::in_order ? i % size : draw.below(size);
    }
  }
  if (spread > Spread::mostly_random) return;
  for (const Index wanted : {Index{0}, values[0], size - 1}) {
    if (draw.one_in(2)) values[draw.below(count)] = wanted;
  }
}

/// Two inner neighbours change order, so that both ends stay right and every value stays in range.
bool make_offsets_fall(Tensor& values, Index size, Draw& draw) {
  const Index length = values.shape().last();
  if (size == 0 || length < 3) return false;
  const Index start = draw.below(values.size() / length) * length;
  const std::span<Index> row = values.writable_integers().subspan(start, length);
  // With one inner offset, only the last can be the lower of the two.
  const Index first = 1 + draw.below(length - 3);
  row[first] = std::max<Index>(row[first + 1], 1);
  row[first + 1] = draw.one_in(2) ? 0 : row[first] - 1;
  return true;
}

}  // namespace

bool IndexRule::admits(const Shape& shape) const {
  if (size < 0) return false;
  if (!is_offsets()) return size > 0 || std::ranges::count(shape, 0) > 0;
  return shape.rank() > 0 && shape.last() >= (size > 0 ? 2 : 1);
}

std::optional<Violation> find_violation(const Tensor& values, const IndexRule& rule) {
  const std::span<const Index> all = values.integers();
  for (Index i = 0; i < std::ssize(all); ++i) {
    if (all[i] < 0 || all[i] > rule.highest()) return Violation{i, all[i]};
  }
  for (Index i = 1; rule.is_offsets() && i < std::ssize(all); ++i) {
    if (i % values.shape().last() > 0 && all[i] < all[i - 1]) return Violation{i, all[i], true};
  }
  const Index length = values.rank() > 0 ? values.shape().last() : 1;
  for (Index at = 0; rule.is_offsets() && at < std::ssize(all); at += length) {
    const Index end = all[at] != 0 ? at : at + length - 1;
    if (all[at] != 0 || all[end] != rule.size) return Violation{end, all[end], false, true};
  }
  return std::nullopt;
}

std::string describe(const Violation& violation, std::string_view name, const Tensor& values,
                     const IndexRule& rule) {
  const std::string entry = fmt::format(
      "{}{} = {}", name, values.rank() > 0 ? bracketed(values.shape().coordinates(violation.position)) : "",
      violation.value);
  if (violation.leaves_rows_out) return fmt::format("{} leaves some of the {} rows out", entry, rule.size);
  if (violation.falls)
    return fmt::format("{} falls below the offset before it, {}", entry,
                       values.integers()[violation.position - 1]);
  return fmt::format("{} is not in [0, {}{}", entry, rule.size, rule.is_offsets() ? "]" : ")");
}

bool obeys(const Tensor& values, const IndexRule& rule) {
  return rule.admits(values.shape()) && !find_violation(values, rule);
}

Tensor draw_valid(const Tensor& placeholder, const IndexRule& rule, Draw& draw) {
  Tensor values = Tensor::zeros(placeholder.shape(), placeholder.dtype());
  if (rule.is_offsets()) {
    for_each_offset_row(values, [&](std::span<Index> row) { draw_offset_row(row, rule.size, draw); });
  } else if (values.size() > 0) {
    draw_index_values(values.writable_integers(), rule.highest_in(values.dtype()) + 1, draw);
  }
  return values;
}

bool spoil_one(Tensor& values, const IndexRule& rule, Draw& draw) {
  constexpr Index wraps_in_16_bits = Index{1} << 16;
  constexpr Index wraps_in_32_bits = Index{1} << 32;
  if (values.size() == 0 || rule.size > INT64_MAX / 2) return false;
  values = values.copy();
  if (rule.is_offsets() && draw.one_in(3) && make_offsets_fall(values, rule.size, draw)) return true;
  const Index place = draw.below(4);
  const Index position = place == 0 ? 0 : (place == 1 ? values.size() - 1 : draw.below(values.size()));
  Index& value = values.writable_integers()[position];
  const Index past = rule.highest() + 1;
  // Off by one is the commonest slip, and the only value that shows it.
  std::vector<Index> bad{past, -1, past, -1, past, past, past + 1, -past - 1, INT32_MAX, INT32_MIN};
  bad.insert(bad.end(), {value + wraps_in_16_bits, value + wraps_in_32_bits, value - wraps_in_32_bits,
                         INT64_MAX, INT64_MIN});
  std::erase_if(bad, [&](Index v) { return (v >= 0 && v < past) || !fits(v, values.dtype()); });
  if (bad.empty()) return false;
  value = bad[draw.below(std::ssize(bad))];
  return true;
}

Tensor repaired(const Tensor& values, const IndexRule& rule, IndexMode mode) {
  Tensor result = values.copy();
  for (Index& value : result.writable_integers()) {
    if (mode == IndexMode::wrap && rule.size > 0) value = (value % rule.size + rule.size) % rule.size;
    value = std::max<Index>(std::min(value, rule.highest_in(values.dtype())), 0);
  }
  if (rule.is_offsets())
    for_each_offset_row(result, [&](std::span<Index> row) { pin_offsets(row, rule.size); });
  return result;
}

Tensor refitted(const Tensor& values, const IndexRule& rule, Index new_size, bool keeps_bad) {
  const IndexRule now{rule.kind, new_size};
  if (!keeps_bad) return repaired(values, now, IndexMode::clamp);
  Tensor result = values.copy();
  for (Index& value : result.writable_integers()) {
    if (value <= rule.highest()) {
      value = std::min(value, now.highest());
    } else if (value < INT32_MAX && new_size < rule.size) {
      value -= rule.size - new_size;
    }
  }
  if (!rule.is_offsets()) return result;
  if (const std::optional<Violation> violation = find_violation(values, rule);
      violation && violation->leaves_rows_out) {
    const bool stops_short = violation->position % values.shape().last() > 0;
    for (Index& value : result.writable_integers())
      value = std::max<Index>(std::min(value, new_size - static_cast<Index>(stops_short)), 0);
    return result;
  }
  for_each_offset_row(result, [&](std::span<Index> row) {
    const auto is_inside = [&](Index value) { return value >= 0 && value <= new_size; };
    if (is_inside(row.back())) row.back() = new_size;
    if (is_inside(row.front())) row.front() = 0;
  });
  return result;
}

}  // namespace gradcheck
