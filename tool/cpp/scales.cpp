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
    std::vector<int> smooth_windows(callee.rows());
    Rung coarse = rung_at(1);
    for (double at = 1; !open.empty() && at >= shortest * numbers::descent_past_own_size; at /= 4) {
      Rung fine = rung_at(at / 4);
      std::erase_if(open, [&](Index row) { return settle(row, coarse, fine, at, smooth_windows[row]); });
      if (shortest == 1) break;
      coarse = std::move(fine);
    }
    share = std::max(share, shortest);
  }

  double share = 1;            ///< Of the longest unit.
  std::vector<double> slopes;  ///< Their sizes, for the longest unit. 0 for an output that is never smooth.
  std::vector<bool> is_smooth_from_the_top;

 private:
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
  bool settle(Index row, const Rung& coarse, const Rung& fine, double at, int& smooth_windows) {
    const double reach = std::abs(coarse.odd[row]) + std::abs(coarse.even[row]);
    const double stray =
        std::abs(coarse.odd[row] - 4 * fine.odd[row]) + std::abs(coarse.even[row] - 16 * fine.even[row]);
    const double rounding = epsilon(precision_) * std::abs(callee_.y[row]);
    const bool is_smooth = std::isfinite(stray) && stray <= numbers::smooth_share(precision_) * reach +
                                                                numbers::stray_roundings * rounding;
    if (at < 1 && reach <= numbers::clear_roundings(precision_) * rounding) return true;
    smooth_windows = is_smooth ? smooth_windows + 1 : 0;
    // Below the top, one smooth window may be a chance pattern of rounding.
    if (smooth_windows < (at < 1 ? 2 : 1)) return false;
    slopes[row] = std::abs(coarse.odd[row]) / (numbers::survey_step(precision_) * at);
    is_smooth_from_the_top[row] = at == 1;
    if (at < 1) share = std::min(share, 4 * at);
    return true;
  }

  Callee& callee_;
  const std::vector<Index>& columns_;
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

void list_faint_entries(const Callee& callee, Index column, const Descent& descent,
                        const std::vector<double>& claims, Scales& scales) {
  const double longest = longest_unit(callee.x[column]);
  std::array<Scales::Faint, 2> lists{{{column, scales.of_columns[column], {}}, {column, longest, {}}}};
  for (Index row = 0; row < callee.rows(); ++row) {
    const double size = scales.of_rows[row];
    const double measured = descent.slopes[row] * numbers::survey_step(callee.precision()) >
                                    numbers::stray_roundings * scales.eps * size
                                ? descent.slopes[row]
                                : 0;
    const double effect = std::max(measured, std::abs(claims[row]) * longest);
    if (effect > numbers::zero_roundings * scales.eps * size &&
        effect * descent.share < numbers::faint_share(callee.precision()) * size)
      lists[descent.is_smooth_from_the_top[row] ? 1 : 0].rows.push_back(row);
  }
  for (Scales::Faint& list : lists) {
    if (!list.rows.empty()) scales.faint.push_back(std::move(list));
  }
}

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

Scales find_scales(Callee& callee, const Linearisation& claimed, bool by_column, Clock::time_point deadline) {
  Scales scales;
  scales.eps = epsilon(callee.precision());
  for (const double x : callee.x) scales.of_columns.push_back(longest_unit(x));
  for (const double y : callee.y) scales.of_rows.push_back(std::isfinite(y) ? std::abs(y) : 0);
  const auto widen = [&](Index row, double size) {
    if (std::isfinite(size)) scales.of_rows[row] = std::max(scales.of_rows[row], size);
  };
  const std::vector<std::vector<Index>> groups = groups_of(callee, by_column);
  std::map<Index, Descent> descents;
  for (const std::vector<Index>& group : groups) {
    if (Clock::now() > deadline) throw CutShort();
    Descent descent(callee, group);
    for (const Index column : group) scales.of_columns[column] *= descent.share;
    for (Index row = 0; row < callee.rows() && by_column; ++row)
      widen(row, descent.slopes[row] * descent.share);
    if (by_column) descents.emplace(group[0], std::move(descent));
  }
  for (const Partial& partial : claimed.partials)
    widen(partial.row, std::abs(partial.value) * scales.of_columns[partial.column]);
  // The engine allows for underflow only in a row that keeps its size.
  const double least = smallest_normal(callee.precision()) / (scales.eps * scales.eps);
  for (double& size : scales.of_rows) size = size > least ? binade(size, 1) : 1;

  std::map<Index, std::vector<const Partial*>> by_columns;
  for (const Partial& partial : claimed.partials) {
    if (by_column) by_columns[partial.column].push_back(&partial);
  }
  for (const auto& [column, descent] : descents) {
    std::vector<double> claims(callee.rows());
    for (const Partial* partial : by_columns[column]) claims[partial->row] += partial->value;
    list_faint_entries(callee, column, descent, claims, scales);
  }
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
