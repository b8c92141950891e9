#include "tool/cpp/scales.h"

#include <cmath>

#include "checkers/function/mishap.h"
#include "ops/random.h"
#include "tool/cpp/numbers.h"

namespace gradcheck::inline cpp::detail {
namespace {

/// The power of two at or below a size that is finite and above 0, and otherwise the fallback.
double binade(double size, double fallback) {
  return std::isnormal(size) ? std::ldexp(1, std::ilogb(size)) : fallback;
}

double longest_unit(double x) { return std::max(binade(x, 1), 1.0); }

/// Walks down a ladder of steps for some columns together, until every output follows a parabola.
class Descent {
 public:
  Descent(Callee& callee, const std::vector<Index>& columns)
      : slopes(callee.rows()),
        is_smooth_from_the_top(callee.rows()),
        callee_(callee),
        columns_(columns),
        precision_(callee.precision()) {
    double size = 0;
    for (const Index column : columns) size = std::max(size, std::abs(callee.x[column]));
    // An element's own size is the shortest unit that can be told from it.
    const double shortest = std::min(binade(size, numbers::shortest_unit_at_zero(precision_)), 1.0);
    std::vector<Index> open;
    for (Index row = 0; row < callee.rows(); ++row) {
      if (std::isfinite(callee.y[row])) open.push_back(row);
    }
    std::vector<Progress> progress(callee.rows());
    Rung coarse = rung_at(1);
    for (double at = 1; !open.empty() && at >= shortest * numbers::descent_past_own_size; at /= 4) {
      Rung fine = rung_at(at / 4);
      std::erase_if(open, [&](Index row) { return settle(row, coarse, fine, at, progress[row]); });
      if (shortest == 1) break;
      coarse = std::move(fine);
    }
    share = std::max(share, shortest);
  }

  double share = 1;            ///< Of the longest unit.
  std::vector<double> slopes;  ///< Their sizes, for the longest unit. 0 for an output that is never smooth.
  std::vector<bool> is_smooth_from_the_top;

 private:
  struct Progress {
    int smooth_windows = 0;
    double reach = 0;
  };

  /// The odd and the even part of each output's move.
  struct Rung {
    std::vector<double> odd;
    std::vector<double> even;
  };

  Rung rung_at(double at) {
    std::array<std::vector<double>, 2> ends;
    for (const int side : {0, 1}) {
      std::vector<double> moved = callee_.x;
      for (const Index column : columns_) {
        const double sign = (random_bits(0, column) & 1) == static_cast<std::uint64_t>(side) ? 1 : -1;
        moved[column] = round_to(
            moved[column] + sign * numbers::survey_step(precision_) * at * longest_unit(moved[column]),
            precision_);
      }
      ends[side] = callee_.values_near(moved).value_or(std::vector(callee_.rows(), std::nan("")));
    }
    for (Index row = 0; row < callee_.rows(); ++row) {
      const double up = ends[0][row] - callee_.y[row];
      const double down = ends[1][row] - callee_.y[row];
      ends[0][row] = (up - down) / 2;
      ends[1][row] = (up + down) / 2;
    }
    return {std::move(ends[0]), std::move(ends[1])};
  }

  /// True once shorter steps have nothing more to say of this output.
  bool settle(Index row, const Rung& coarse, const Rung& fine, double at, Progress& progress) {
    const double reach = std::abs(coarse.odd[row]) + std::abs(coarse.even[row]);
    const double stray =
        std::abs(coarse.odd[row] - 4 * fine.odd[row]) + std::abs(coarse.even[row] - 16 * fine.even[row]);
    const double rounding = epsilon(precision_) * std::abs(callee_.y[row]);
    const bool is_smooth = std::isfinite(stray) && stray <= numbers::smooth_share(precision_) * reach +
                                                                numbers::stray_roundings * rounding;
    if (at < 1 && reach <= numbers::clear_roundings(precision_) * rounding) return true;
    // A function grows smooth by degrees. Noise stops at once, and leaves a residue that may look smooth.
    const double before = std::exchange(progress.reach, reach);
    if (is_smooth && std::isfinite(before) && reach < before * numbers::abrupt_share) return true;
    progress.smooth_windows = is_smooth ? progress.smooth_windows + 1 : 0;
    // Below the top, one smooth window may be a chance pattern of rounding.
    if (progress.smooth_windows < (at < 1 ? 2 : 1)) return false;
    if (std::abs(coarse.odd[row]) > numbers::stray_roundings * rounding)
      slopes[row] = std::abs(coarse.odd[row]) / (numbers::survey_step(precision_) * at);
    is_smooth_from_the_top[row] = at == 1;
    if (at < 1) share = std::min(share, 4 * at);
    return true;
  }

  Callee& callee_;
  std::vector<Index> columns_;
  DType precision_;
};

std::vector<std::vector<Index>> groups_of(const Callee& callee, bool by_column) {
  std::vector<std::vector<Index>> groups;
  for (const Block& block : callee.blocks) {
    std::map<Index, std::vector<Index>> alike;
    for (Index column = block.offset; column < block.end() && block.is_wanted && !block.domain; ++column) {
      const double x = callee.x[column];
      if (std::isfinite(x))
        alike[by_column ? column : std::ilogb(std::min(binade(x, 1), 1.0)) / numbers::bits_of_a_group]
            .push_back(column);
    }
    for (auto& group : alike) groups.push_back(std::move(group.second));
  }
  return groups;
}

/// Sizes become units. The engine allows for underflow only in a row that keeps its size.
double row_unit(double size, DType precision) {
  const double eps = epsilon(precision);
  return size > smallest_normal(precision) / (eps * eps) ? binade(size, 1) : 1;
}

/// What the survey and the claim say of one column.
struct Column {
  Index number;
  Descent descent;
  std::vector<double> sizes;  ///< Of its entries, for the longest unit: the larger of the two accounts.
};

/// Decides which entries are judged together, and in which units.
class Arrangement {
 public:
  Arrangement(const Callee& callee, std::vector<Column> columns, Scales& scales)
      : callee_(callee), columns_(std::move(columns)), scales_(scales), natural_(scales.of_rows) {}

  void apply() {
    for (const Column& column : columns_) widen(natural_, column, own_share(column));
    std::vector<double> sizes = natural_;
    for (const Column& column : columns_) {
      if (is_torn(column)) scales_.columns_apart.insert(column.number);
      widen(sizes, column, column.descent.share);
    }
    for (Index row = 0; row < callee_.rows(); ++row)
      scales_.of_rows[row] = row_unit(sizes[row], callee_.precision());
    for (const Column& column : columns_) {
      for (const bool is_long : {false, true}) add_looks(column, is_long);
    }
  }

 private:
  /// The element's size, as a share of its longest unit.
  [[nodiscard]] double own_share(const Column& column) const {
    const double x = callee_.x[column.number];
    return x == 0 ? column.descent.share : std::abs(x) / longest_unit(x);
  }

  static void widen(std::vector<double>& sizes, const Column& column, double share) {
    for (std::size_t row = 0; row < sizes.size(); ++row)
      sizes[row] = std::max(sizes[row], column.sizes[row] * share);
  }

  /// Steps that are short enough for one output may be lost in the rounding of another.
  [[nodiscard]] bool is_torn(const Column& column) const {
    for (Index row = 0;
         row < callee_.rows() && column.descent.share < numbers::torn_share(callee_.precision()); ++row) {
      if (column.descent.is_smooth_from_the_top[row] && column.sizes[row] > 0) return true;
    }
    return false;
  }

  /// For the rows that are smooth at the longest unit, or for the others.
  void add_looks(const Column& column, bool is_long) {
    const DType precision = callee_.precision();
    const bool is_apart = scales_.columns_apart.contains(column.number);
    const double share = is_long ? 1 : column.descent.share;
    Scales::Look apart{column.number, share * longest_unit(callee_.x[column.number])};
    Scales::Look second = apart;
    for (Index row = 0; row < callee_.rows(); ++row) {
      if (column.descent.is_smooth_from_the_top[row] != is_long) continue;
      const double size = column.sizes[row];
      const double unit = scales_.of_rows[row];
      const auto join = [&](Scales::Look& look, double at_least) {
        look.rows.push_back(row);
        look.row_units.push_back(row_unit(std::max(at_least, size * share), precision));
      };
      if (is_apart) join(apart, unit);
      if (size * (is_apart ? share : column.descent.share) >= numbers::faint_share(precision) * unit)
        continue;
      // A tiny coefficient on which the output depends linearly sets the row's unit far above its size. An
      // entry that matters to the output is then held to that size, and what may be rounding to the unit.
      if (size * own_share(column) > numbers::faint_share(precision) * natural_[row]) {
        join(second, natural_[row]);
      } else if (size > numbers::zero_roundings * scales_.eps * unit) {
        join(second, unit);
      }
    }
    apart.is_essential = !is_long;
    if (!apart.rows.empty()) scales_.looks_apart.push_back(std::move(apart));
    if (!second.rows.empty()) scales_.second_looks.push_back(std::move(second));
  }

  const Callee& callee_;
  std::vector<Column> columns_;
  Scales& scales_;
  std::vector<double> natural_;  ///< By row: the output, or the largest term that an input adds to it.
};

/// How much each entry changes over a unit: the size that it has when it is not passing through zero.
std::vector<Partial> sway_of(Callee& callee, const Linearisation& claimed, const Scales& scales) {
  std::vector<Partial> sway;
  for (const std::uint64_t seed : {1, 2}) {
    const std::optional<Linearisation> nearby = callee.linearise_near(scales.nearby(callee, seed));
    if (!nearby) continue;
    std::map<std::pair<Index, Index>, double> changes;
    for (const Partial& partial : nearby->partials) changes[{partial.row, partial.column}] += partial.value;
    for (const Partial& partial : claimed.partials) changes[{partial.row, partial.column}] -= partial.value;
    for (const auto& [place, change] : changes)
      sway.push_back({place.first, place.second, change / numbers::sway_step});
  }
  return sway;
}

}  // namespace

double Scales::rounding(Index row, Index column) const {
  return numbers::zero_roundings * eps * of_rows[row] / of_columns[column];
}

std::vector<double> Scales::nearby(const Callee& callee, std::uint64_t seed) const {
  std::vector<double> moved = callee.x;
  for (const Block& block : callee.blocks) {
    for (Index column = block.offset; column < block.end() && block.is_wanted && !block.domain; ++column) {
      const double step = numbers::sway_step * of_columns[column] * signed_unit(random_bits(seed, column), 8);
      moved[column] = round_to(moved[column] + step, block.dtype);
    }
  }
  return moved;
}

Scales longest_scales(const Callee& callee) {
  Scales scales;
  scales.eps = epsilon(callee.precision());
  for (const double x : callee.x) scales.of_columns.push_back(longest_unit(x));
  for (const double y : callee.y) scales.of_rows.push_back(std::isfinite(y) ? std::abs(y) : 0);
  return scales;
}

Scales find_scales(Callee& callee, const Linearisation& claimed, bool by_column, Clock::time_point deadline) {
  Scales scales = longest_scales(callee);
  std::vector<Column> columns;
  std::vector<Index> place_of(callee.columns(), -1);
  for (const std::vector<Index>& group : groups_of(callee, by_column)) {
    if (Clock::now() > deadline) throw CutShort();
    Descent descent(callee, group);
    for (const Index column : group) scales.of_columns[column] *= descent.share;
    if (!by_column) continue;
    place_of[group[0]] = std::ssize(columns);
    std::vector<double> sizes = std::move(descent.slopes);
    columns.push_back({group[0], std::move(descent), std::move(sizes)});
  }
  for (const Partial& partial : claimed.partials) {
    const Index place = place_of[partial.column];
    const double size = std::abs(partial.value) * (place < 0 ? scales.of_columns[partial.column]
                                                             : longest_unit(callee.x[partial.column]));
    double& largest = place < 0 ? scales.of_rows[partial.row] : columns[place].sizes[partial.row];
    if (std::isfinite(size)) largest = std::max(largest, size);
  }
  Arrangement(callee, std::move(columns), scales).apply();
  return scales;
}

std::optional<Finding> find_changed_value(const Callee& callee, const Linearisation& claimed,
                                          const Scales& scales) {
  for (Index row = 0; row < callee.rows() && claimed.values; ++row) {
    const double plain = callee.y[row];
    const double with = (*claimed.values)[row];
    const double bound = model::bias(callee.precision()) * std::abs(plain) +
                         numbers::value_roundings(callee.precision()) * scales.eps * scales.of_rows[row];
    if (!std::isfinite(plain) || std::abs(with - plain) <= bound) continue;
    Finding finding{.kind = FindingKind::wrong_forward,
                    .message = fmt::format("output {} is {} by itself, but {} together with the {}", row,
                                           plain, with, callee.noun())};
    finding.blame(Mistake::circumstance, "the value changes when derivatives are asked for");
    return finding;
  }
  return std::nullopt;
}

Assessment find_hidden_columns(Callee& callee, const Linearisation& claimed, const Scales& scales) {
  const auto shows = [&](Index row, Index column, double slope) {
    return std::abs(slope) * longest_unit(callee.x[column]) >
           numbers::visible_roundings * scales.eps * std::abs(callee.y[row]);
  };
  std::vector<double> largest(callee.columns());
  std::vector<bool> is_seen(callee.columns());
  for (const Partial& partial : claimed.partials) {
    largest[partial.column] = std::max(largest[partial.column], std::abs(partial.value));
    if (shows(partial.row, partial.column, partial.value)) is_seen[partial.column] = true;
  }
  Assessment result;
  bool has_sway = false;
  for (const Block& block : callee.blocks) {
    for (Index column = block.offset; column < block.end() && block.is_wanted && !block.domain; ++column) {
      const auto is_hidden = [&] { return largest[column] > 0 && !is_seen[column]; };
      if (is_hidden() && !std::exchange(has_sway, true)) {
        for (const Partial& change : sway_of(callee, claimed, scales)) {
          if (shows(change.row, change.column, change.value)) is_seen[change.column] = true;
        }
      }
      if (!is_hidden()) continue;
      // A slope that would be lost beside an output of 1 has saturated, which is no fault of the point.
      if (largest[column] * longest_unit(callee.x[column]) <= numbers::visible_roundings * scales.eps) {
        result.add_note(fmt::format(
            "some slopes for {} are below the rounding of the outputs, and were only confirmed to be small",
            block.name));
      } else {
        result.add_doubt(fmt::format(
            "element {} of {} moves the outputs by little more than their rounding, so its slope of {:.3g} "
            "cannot be confirmed; check that term by itself, or where the outputs are smaller",
            column - block.offset, block.name, largest[column]));
      }
    }
  }
  return result;
}

}  // namespace gradcheck::inline cpp::detail
