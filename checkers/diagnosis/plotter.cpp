#include "checkers/diagnosis/plotter.h"

#include "checkers/diagnosis/plots.h"
#include "checkers/function/mishap.h"
#include "checkers/function/session.h"

namespace gradcheck {
namespace {

constexpr Index most_tiles = 512;
constexpr Index fewest_tiles = 16;
constexpr Index most_jacobian_side = 48;
/// Kinks of opposite signs hide part of each other's bend.
constexpr double bend_margin = 4;

Index tiles_along(Index length, Index tile) { return (length + tile - 1) / tile; }

/// The tensor as a matrix of at most `most` tiles, with about as many down as across.
Plots::Grid tiling(const Shape& shape, Index most) {
  Plots::Grid grid{.columns = shape.rank() > 0 ? shape.last() : 1};
  grid.rows = shape.size() / grid.columns;
  if (shape.size() <= most) return grid;
  const Index across =
      std::min(grid.columns, std::max(most / grid.rows, static_cast<Index>(std::sqrt(most))));
  grid.tile_columns = tiles_along(grid.columns, across);
  grid.tile_rows = tiles_along(grid.rows, most / across);
  return grid;
}

Index tile_count(const Plots::Grid& grid) {
  return tiles_along(grid.rows, grid.tile_rows) * tiles_along(grid.columns, grid.tile_columns);
}

Index tile_of(const Plots::Grid& grid, Index entry) {
  return entry / grid.columns / grid.tile_rows * tiles_along(grid.columns, grid.tile_columns) +
         entry % grid.columns / grid.tile_columns;
}

double root_mean_square(const Claim& claim) {
  const double unit = magnitudes_of(claim.stored()).largest;
  double squares = 0;
  for (const double g : claim.stored()) squares += std::isfinite(g) && g != 0 ? (g / unit) * (g / unit) : 0;
  return unit * std::sqrt(squares / static_cast<double>(std::max<Index>(claim.size(), 1)));
}

/// Sets the input's error from its cells. `typical` is a claimed entry's size, where a few slopes may miss
/// it.
void sum_up(Plots::Input& input, const std::vector<Plots::Cell>& cells, double typical) {
  double error = 0;
  double bound = 0;
  double size = 0;
  for (const Plots::Cell& cell : cells) {
    if (std::isnan(cell.expected)) continue;
    error = std::hypot(error, std::isfinite(cell.got) ? cell.got - cell.expected : infinity);
    bound = std::hypot(bound, cell.bound);
    size = std::hypot(size, cell.expected);
  }
  size = std::max({size, typical * std::sqrt(cells.size()), bound, smallest_normal(DType::float64)});
  const bool is_known =
      std::ranges::any_of(cells, [](const auto& cell) { return !std::isnan(cell.expected); });
  input.error = is_known ? error / size : NAN;
  input.bound = bound / size;
}

class Plotter {
 public:
  Plotter(const Finding& finding, const Subject& subject, const Subject& exact, const EntryTable* table,
          std::uint64_t seed)
      : subject_(subject),
        exact_(exact),
        table_(table != nullptr && table->is_complete ? table : nullptr),
        culprit_(finding.witness->entries[0]),
        weights_(finding.witness->weights),
        claims_(subject.gradient(weights_)),
        seed_(seed) {
    exact_.wrt = subject.wrt;
    if (&exact != &subject) look_for_true_gradients(*finding.entry);
    // No finer than the finding itself could be told.
    const double size =
        std::max(std::abs(finding.entry->expected), root_mean_square(claims_[culprit_.tensor]));
    rounding_ = std::max({(subject.precision() <= DType::float32 ? 64 : 3) * epsilon(subject.precision()),
                          subject.rounding.forgiven(), std::fmin(finding.entry->bound / size / 2, 0.05)});
  }

  std::optional<Plots> plots(bool is_first) {
    if (truth_.empty() && exact_.precision() > DType::float32) return std::nullopt;
    // A dear op gets as many forward passes again as the check has made, up to a limit.
    directions_left_ = std::min<Index>(400'000 / subject_.size(), is_first ? 128 : 36);
    if (is_first)
      directions_left_ =
          std::clamp<Index>(subject_.session().forward_calls / 2, std::max(directions_left_, fewest_tiles),
                            subject_.size() > model::large_case ? 2 * fewest_tiles : 256);
    const std::vector<int> firsts =
        is_first ? first_places() : std::vector{culprit_.tensor, culprit_.tensor + 1};
    Plots plots;
    for (std::size_t k = 0; k + 1 < firsts.size(); ++k)
      plots.inputs.push_back(measure(firsts[k], firsts[k + 1]));
    plots.map = map();
    if (truth_.empty() && (plots.map.is_projected || plots.map.tile_rows * plots.map.tile_columns == 1)) {
      sum_up(plots.inputs[std::ranges::find(firsts, culprit_.tensor) - firsts.begin()], plots.map.cells,
             plots.map.is_projected ? root_mean_square(claims_[culprit_.tensor]) : 0);
    }
    if (table_ != nullptr) plots.jacobian = jacobian();
    return plots;
  }

 private:
  /// The widest version's gradient is the truth if the fault is not in it too.
  void look_for_true_gradients(const Mismatch& entry) {
    attempt([&] {
      Claims wide = exact_.gradient(weights_);
      const double miss = std::abs(wide[culprit_.tensor].at(culprit_.index) - entry.expected);
      if (std::isfinite(miss) && !(8 * miss >= std::abs(entry.got - entry.expected)))
        truth_ = std::move(wide);
      return Assessment();
    });
  }

  /// Where each run of inputs that is measured as one starts, and where the last ends.
  [[nodiscard]] std::vector<int> first_places() const {
    const Index run = truth_.empty() ? tiles_along(subject_.places(), directions_left_ * 3 / 4) : 1;
    std::vector<int> firsts;
    for (int place = 0; place < subject_.places(); ++place) {
      if (place % run == 0 || place == culprit_.tensor || place == culprit_.tensor + 1)
        firsts.push_back(place);
    }
    firsts.push_back(subject_.places());
    return firsts;
  }

  Plots::Input measure(int first, int end) {
    const auto name_at = [&](int place) { return subject_.names[subject_.wrt[place]]; };
    Plots::Input input{name_at(first), end - first > 1 ? name_at(end - 1) : ""};
    const Shape& shape = subject_.input(first).shape();
    for (int axis = 0; axis < shape.rank() && end - first == 1; ++axis) input.shape.push_back(shape[axis]);
    Direction direction;
    for (int place = first; place < end; ++place) {
      if (claims_[place].size() > 0)
        direction.push_back({place, Elements(claims_[place].size()), seed_ + place});
    }
    if (direction.empty()) return input;
    if (truth_.empty()) {
      const auto [cell, typical] = slope_along(direction);
      sum_up(input, {cell}, typical);
      return input;
    }
    const double size = std::max(root_mean_square(truth_[first]), smallest_normal(DType::float64));
    double squares = 0;
    for (Index i = 0; i < shape.size(); ++i)
      squares += std::pow((claims_[first].at(i) - truth_[first].at(i)) / size, 2);
    input.error = std::isnan(squares) ? infinity : std::sqrt(squares / static_cast<double>(shape.size()));
    input.bound = 2 * rounding_;
    return input;
  }

  Plots::Grid map() {
    const int place = culprit_.tensor;
    if (!truth_.empty()) return worst_entries(place);
    if (table_ != nullptr) return tabled_entries();
    return slopes_of_tiles(place,
                           tiling(subject_.input(place).shape(), std::max(directions_left_, fewest_tiles)));
  }

  /// The true slope lies between the two one-sided differences, kinks or not. Returns it with the size of a
  /// claimed entry.
  std::pair<Plots::Cell, double> slope_along(const Direction& direction) {
    --directions_left_;
    const Tuning tuning(exact_);
    const double h = power_of_two_below(4 * std::sqrt(tuning.eps));
    const Tensors ends =
        exact_.forward({point_along(exact_, direction, h), point_along(exact_, direction, -h)});
    double rise = 0;
    double doubt = 0;
    for (Index j = 0; j < weights_.size(); ++j) {
      const double weight = weights_.floats()[j];
      const double y = exact_.y.floats()[j];
      const double up = ends[0].floats()[j] - y;
      const double down = ends[1].floats()[j] - y;
      if (weight == 0 || (up == 0 && down == 0)) continue;
      rise += weight * (up - down);
      doubt = std::hypot(
          doubt, weight * (bend_margin * std::abs(up + down) +
                           model::noise_margin * tuning.eps * std::max(std::abs(y), exact_.y_sizes.mean)));
    }
    doubt = std::max(doubt, tuning.eps * exact_.y_sizes.mean);
    const Move& move = direction[0];
    double count = 0;
    for (const Move& each : direction) count += static_cast<double>(each.elements.size());
    const double unit =
        count == 1 ? move.step(0, exact_.input(move.place).floats().data()) : std::sqrt(count);
    const Projection claimed = project(exact_, claims_, direction, 1);
    const double typical = std::isfinite(claimed.squares) ? std::sqrt(claimed.squares) / std::abs(unit) : 0;
    const double slope = rise / (2 * h) / unit;
    const double bound = doubt / (2 * h) / std::abs(unit) + (rounding_ + h) * (std::abs(slope) + typical);
    return {{0, claimed.sum / unit, std::isfinite(slope + bound) ? slope : NAN, bound}, typical};
  }

  Plots::Grid slopes_of_tiles(int place, Plots::Grid grid) {
    std::vector<std::vector<Index>> tiles(tile_count(grid));
    for (Index i = 0; i < claims_[place].size(); ++i) tiles[tile_of(grid, i)].push_back(i);
    for (std::vector<Index>& tile : tiles) {
      grid.is_projected = grid.is_projected || tile.size() > 1;
      grid.cells.push_back(slope_along({{place, Elements(std::move(tile)), seed_}}).first);
      grid.cells.back().at = std::ssize(grid.cells) - 1;
    }
    return grid;
  }

  [[nodiscard]] Plots::Grid worst_entries(int place) const {
    Plots::Grid grid = tiling(subject_.input(place).shape(), most_tiles);
    const double typical = root_mean_square(truth_[place]);
    grid.cells.resize(tile_count(grid));
    for (Index i = 0; i < claims_[place].size(); ++i) {
      const double truth = truth_[place].at(i);
      keep_worse(grid, i, {0, claims_[place].at(i), truth, rounding_ * (std::abs(truth) + typical)});
    }
    return grid;
  }

  [[nodiscard]] Plots::Grid tabled_entries() const {
    Plots::Grid grid = tiling(table_->shape, most_tiles);
    for (Index at = 0; at < tile_count(grid); ++at) grid.cells.push_back({at, 0, NAN});
    for (Index i = 0; i < table_->shape.size(); ++i)
      grid.cells[tile_of(grid, i)].got = table_->claimed.floats()[i];
    for (const EntryTable::Entry& entry : table_->entries)
      keep_worse(grid, entry.index, {0, entry.got, entry.expected, entry.bound});
    return grid;
  }

  static void keep_worse(Plots::Grid& grid, Index entry, Plots::Cell cell) {
    cell.at = tile_of(grid, entry);
    Plots::Cell& kept = grid.cells[cell.at];
    const auto badness = [](const Plots::Cell& c) {
      const double error = std::isfinite(c.got) ? std::abs(c.got - c.expected) : infinity;
      return std::isnan(c.expected) ? std::pair(false, -1.0) : std::pair(error > c.bound, error);
    };
    if (badness(cell) >= badness(kept)) kept = cell;
  }

  [[nodiscard]] std::optional<Plots::Grid> jacobian() const {
    Plots::Grid grid{subject_.y.size(), table_->shape.size()};
    if (std::min(grid.rows, grid.columns) < 2 || std::max(grid.rows, grid.columns) > most_jacobian_side ||
        !subject_.y_sizes.all_finite)
      return std::nullopt;
    Tensors units;
    for (Index j = 0; j < grid.rows; ++j)
      units.emplace_back(Tensor::zeros(subject_.y.shape())).writable_floats()[j] = 1;
    const std::vector<Claims> rows = subject_.gradients(units);
    std::vector<Plots::Cell> cells(grid.rows * grid.columns, {.expected = NAN});
    for (const EntryTable::Entry& entry : table_->entries) {
      for (Index j = 0; j < grid.rows; ++j) cells[j * grid.columns + entry.index] = {.bound = entry.bound};
      for (const auto& [j, slope] : entry.column) cells[j * grid.columns + entry.index].expected = slope;
    }
    for (Index at = 0; at < std::ssize(cells); ++at) {
      Plots::Cell& cell = cells[at];
      cell.at = at;
      cell.got = rows[at / grid.columns][culprit_.tensor].at(at % grid.columns);
      cell.bound += rounding_ * std::abs(cell.expected);
      if (cell.got != 0 || cell.expected != 0) grid.cells.push_back(cell);
    }
    return grid;
  }

  const Subject& subject_;
  Subject exact_;
  const EntryTable* table_;
  Term culprit_;
  Tensor weights_;
  Claims claims_;
  Claims truth_;  ///< Empty where only differences know it.
  std::uint64_t seed_;
  double rounding_ = 0;  ///< The share of an entry that is no error.
  Index directions_left_ = 0;
};

}  // namespace

void add_plots(Finding& finding, const Subject& subject, const Subject& exact, const EntryTable* table,
               bool is_first, std::uint64_t seed) {
  // Tied elements have no true values one by one.
  if (!finding.entry || !finding.witness || finding.witness->entries.empty() || !finding.witness->weights ||
      finding.mistake == Mistake::invalid_subgradient)
    return;
  attempt([&] {
    if (std::optional<Plots> plots = Plotter(finding, subject, exact, table, seed).plots(is_first))
      finding.plots = std::make_shared<const Plots>(std::move(*plots));
    return Assessment();
  });
}

}  // namespace gradcheck
