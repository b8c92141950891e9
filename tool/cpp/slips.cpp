// The usual slips in a Jacobian. One is named only if, simulated, it gives the entries that were given.
#include <fmt/ranges.h>

#include <cmath>

#include "tool/cpp/table.h"

namespace gradcheck::inline cpp::detail {
namespace {

struct Spot {
  Index row;
  Index column;
};

struct Slip {
  Mistake mistake;
  std::string words;
};

/// `row 2`, `rows 0 to 2`, `rows 0, 3 and 5`, `12 rows`
std::string listed(std::string_view noun, const std::vector<Index>& numbers) {
  constexpr std::size_t most = 4;
  if (numbers.size() == 1) return fmt::format("{} {}", noun, numbers[0]);
  if (numbers.size() > 2 && numbers.back() - numbers[0] + 1 == std::ssize(numbers))
    return fmt::format("{}s {} to {}", noun, numbers[0], numbers.back());
  if (numbers.size() > most) return fmt::format("{} {}s", numbers.size(), noun);
  return fmt::format("{}s {} and {}", noun, fmt::join(numbers.begin(), numbers.end() - 1, ", "),
                     numbers.back());
}

/// Some neighbouring columns of the table: a block, or all of them.
class Stretch {
 public:
  Stretch(const Table& table, Index offset, Index width, std::string title)
      : table_(table),
        offset_(offset),
        width_(width),
        height_(table.callee.rows()),
        title_(std::move(title)) {
    std::set<Index> rows;
    std::set<Index> columns;
    for (Index k = 0; k < height_ * width_; ++k) {
      if (!at({k / width_, k % width_}).is_wrong()) continue;
      wrong.push_back({k / width_, k % width_});
      rows.insert(k / width_);
      columns.insert(k % width_);
    }
    rows_.assign(rows.begin(), rows.end());
    columns_.assign(columns.begin(), columns.end());
  }

  [[nodiscard]] const Table::Cell& at(Spot spot) const { return table_.at(spot.row, offset_ + spot.column); }

  [[nodiscard]] std::optional<Slip> find_misplacement() const {
    for (const auto test : {&Stretch::storage_order, &Stretch::swapped_lines, &Stretch::transposed_square}) {
      if (std::optional<Slip> slip = (this->*test)()) return slip;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Slip> find_slip() const {
    if (std::optional<Slip> slip = common_factor()) return slip;
    if (std::optional<Slip> slip = find_misplacement()) return slip;
    if (std::optional<Slip> slip = row_factors()) return slip;
    if (wrong.size() == 1 || region() == title_) return std::nullopt;
    return Slip{Mistake::confined, "the errors are confined to " + region()};
  }

  /// Whether each given entry is the true one of another spot.
  [[nodiscard]] bool is_moved(const auto& source_of) const {
    for (Index k = 0; k < height_ * width_; ++k) {
      const Spot spot{k / width_, k % width_};
      const Spot source = source_of(spot);
      const bool stays = source.row == spot.row && source.column == spot.column;
      if (stays ? at(spot).is_wrong() : !matches(at(spot).got, at(source), 1)) return false;
    }
    return true;
  }

  [[nodiscard]] std::string map() const {
    constexpr Index most_rows = 24;
    constexpr Index most_columns = 40;
    if (height_ > most_rows || width_ > most_columns || height_ * width_ == 1) return {};
    std::string text;
    for (Index k = 0; k < height_ * width_; ++k) {
      const Table::Cell& cell = at({k / width_, k % width_});
      if (k > 0) text += k % width_ == 0 ? '\n' : ' ';
      text += cell.is_wrong() ? 'x' : (std::isfinite(cell.bound) ? '.' : '?');
    }
    return text;
  }

  std::vector<Spot> wrong;

 private:
  static bool matches(double got, const Table::Cell& source, double factor) {
    return std::abs(got - factor * source.expected) <= 4 * std::max(std::abs(factor), 1.0) * source.bound;
  }

  [[nodiscard]] std::string region() const {
    const bool has_all_rows = std::ssize(rows_) == height_;
    const bool has_all_columns = std::ssize(columns_) == width_;
    if (has_all_rows && has_all_columns) return title_;
    if (has_all_rows) return listed("column", columns_);
    return listed("row", rows_) + (has_all_columns ? "" : ", " + listed("column", columns_));
  }

  /// The ratio at the spot where it is known best.
  [[nodiscard]] double ratio_among(const std::vector<Spot>& spots) const {
    const Table::Cell& best = at(
        *std::ranges::max_element(spots, {}, [&](Spot s) { return std::abs(at(s).expected) / at(s).bound; }));
    return std::abs(best.expected) > best.bound ? best.got / best.expected : std::nan("");
  }

  [[nodiscard]] bool have_factor(const std::vector<Spot>& spots, double factor) const {
    return std::ranges::all_of(spots, [&](Spot spot) { return matches(at(spot).got, at(spot), factor); });
  }

  [[nodiscard]] std::optional<Slip> common_factor() const {
    std::vector<Spot> all;
    all.reserve(height_ * width_);
    for (Index k = 0; k < height_ * width_; ++k) all.push_back({k / width_, k % width_});
    const auto where = [&](double factor) {
      return have_factor(all, factor) ? title_ : (region() == title_ ? "some entries" : region());
    };
    if (std::ranges::all_of(wrong, [&](Spot spot) { return at(spot).got == 0; })) {
      const auto is_above = [](Spot spot) { return spot.column > spot.row; };
      const bool is_one_sided = std::ranges::all_of(wrong, is_above) ||
                                std::ranges::all_of(wrong, [](Spot s) { return s.column < s.row; });
      if (table_.callee.kind == Derivative::hessian && width_ == height_ && is_one_sided &&
          std::ranges::none_of(all, [&](Spot s) {
            return s.row != s.column && is_above(s) == is_above(wrong[0]) && at(s).got != 0;
          }))
        return Slip{Mistake::confined,
                    fmt::format("only the {} triangle is filled in", is_above(wrong[0]) ? "lower" : "upper")};
      return Slip{Mistake::all_zeros, fmt::format("{} is left unwritten, or zero",
                                                  where(0) == "some entries" ? "a part" : where(0))};
    }
    if (have_factor(wrong, -1)) return Slip{Mistake::sign, "the sign is wrong in " + where(-1)};
    const double factor = ratio_among(wrong);
    // Any one entry is off by some factor.
    const bool is_telling = wrong.size() > 1 || have_factor(wrong, 2) || have_factor(wrong, 0.5);
    if (!is_telling || !have_factor(wrong, factor)) return std::nullopt;
    const int digits = std::abs(factor - 1) < 1e-3 ? 8 : 5;
    return Slip{Mistake::constant_factor, fmt::format("the true values are multiplied by {:.{}g} in {}",
                                                      factor, digits, where(factor))};
  }

  [[nodiscard]] std::optional<Slip> storage_order() const {
    const auto by_columns = [&](Spot s) {
      return Spot{(s.row * width_ + s.column) % height_, (s.row * width_ + s.column) / height_};
    };
    const auto by_rows = [&](Spot s) {
      return Spot{(s.column * height_ + s.row) / width_, (s.column * height_ + s.row) % width_};
    };
    if (is_moved(by_columns))
      return Slip{Mistake::transposed,
                  title_ + " is transposed: it is written column-major, but read row-major"};
    if (is_moved(by_rows))
      return Slip{Mistake::transposed,
                  title_ + " is transposed: it is written row-major, but read column-major"};
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Slip> swapped_lines() const {
    const auto other = [](const std::vector<Index>& pair, Index k) {
      return k == pair[0] ? pair[1] : (k == pair[1] ? pair[0] : k);
    };
    if (columns_.size() == 2 && is_moved([&](Spot s) { return Spot{s.row, other(columns_, s.column)}; }))
      return Slip{Mistake::shifted, fmt::format("{} of {} are swapped", listed("column", columns_), title_)};
    if (rows_.size() == 2 && is_moved([&](Spot s) { return Spot{other(rows_, s.row), s.column}; }))
      return Slip{Mistake::shifted, fmt::format("{} of {} are swapped", listed("row", rows_), title_)};
    const auto side = std::ssize(columns_);
    if (side < 3 || columns_.back() - columns_[0] + 1 != side) return std::nullopt;
    // As when a quaternion's w is put at the wrong end, or rotation and translation change places.
    constexpr Index most_shifts = 16;
    for (Index shift = 1; shift < side; ++shift) {
      const auto rotated = [&](Spot s) {
        const Index k = s.column - columns_[0];
        return k < 0 || k >= side ? s : Spot{s.row, columns_[0] + (k + shift) % side};
      };
      if (std::min(shift, side - shift) <= most_shifts && is_moved(rotated))
        return Slip{Mistake::shifted,
                    fmt::format("{} are in another order: what belongs in column {} comes first",
                                listed("column", columns_), columns_[0] + shift)};
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Slip> transposed_square() const {
    const Spot corner{rows_[0], columns_[0]};
    const Index side = rows_.back() - corner.row + 1;
    const auto mirrored = [&](Spot s) {
      const Spot inner{s.row - corner.row, s.column - corner.column};
      const bool is_inside =
          std::min(inner.row, inner.column) >= 0 && std::max(inner.row, inner.column) < side;
      return is_inside ? Spot{corner.row + inner.column, corner.column + inner.row} : s;
    };
    if (columns_.back() - corner.column + 1 != side || !is_moved(mirrored)) return std::nullopt;
    return Slip{Mistake::transposed, fmt::format("the part at {} is transposed", region())};
  }

  [[nodiscard]] std::optional<Slip> row_factors() const {
    constexpr std::size_t most = 6;
    if (wrong.size() < 2 * rows_.size() || rows_.size() > most) return std::nullopt;
    std::vector<double> factors;
    for (const Index row : rows_) {
      std::vector<Spot> spots;
      spots.reserve(width_);
      for (Index column = 0; column < width_; ++column) spots.push_back({row, column});
      if (!have_factor(spots, factors.emplace_back(ratio_among(spots)))) return std::nullopt;
    }
    return Slip{Mistake::constant_factor,
                fmt::format("{} are multiplied by {:.5g}, as when a weight is left out", listed("row", rows_),
                            fmt::join(factors, ", "))};
  }

  const Table& table_;
  Index offset_;
  Index width_;
  Index height_;
  std::string title_;
  std::vector<Index> rows_;  ///< Those with a wrong entry.
  std::vector<Index> columns_;
};

/// A slip that mixes up the entries of several blocks.
std::optional<Slip> find_slip_across(const Table& table, const std::vector<const Block*>& wrong) {
  const Stretch whole(table, 0, table.callee.columns(), fmt::format("the whole {}", table.callee.noun()));
  if (wrong.size() == 2 && wrong[0]->size() == wrong[1]->size()) {
    const auto crossed = [&](Spot s) {
      for (const int k : {0, 1}) {
        if (s.column >= wrong[k]->offset && s.column < wrong[k]->end())
          return Spot{s.row, s.column - wrong[k]->offset + wrong[1 - k]->offset};
      }
      return s;
    };
    if (whole.is_moved(crossed))
      return Slip{Mistake::shifted,
                  fmt::format("the blocks for {} and {} are swapped", wrong[0]->name, wrong[1]->name)};
  }
  return whole.find_misplacement();
}

}  // namespace

std::vector<Finding> explain(const Table& table) {
  const Callee& callee = table.callee;
  std::vector<Finding> findings;
  std::vector<const Block*> blamed;
  for (const Block& block : callee.blocks) {
    const Stretch stretch(table, block.offset, block.size(),
                          fmt::format("the {}", callee.blocks.size() == 1 ? callee.noun() : "block"));
    if (stretch.wrong.empty()) continue;
    const Spot worst = *std::ranges::max_element(stretch.wrong, {}, [&](Spot spot) {
      return std::isfinite(stretch.at(spot).got) ? stretch.at(spot).gap() / stretch.at(spot).bound : infinity;
    });
    const Table::Cell& cell = stretch.at(worst);
    Finding& finding = findings.emplace_back();
    finding.kind = std::isfinite(cell.got) ? FindingKind::wrong_gradient : FindingKind::non_finite_gradient;
    finding.input = block.name;
    finding.entry = {{worst.row, worst.column}, cell.got, cell.expected, cell.bound};
    finding.extent =
        fmt::format("{} of {} entries wrong", stretch.wrong.size(), callee.rows() * block.size());
    finding.map = stretch.map();
    if (const std::optional<Slip> slip = std::isfinite(cell.got) ? stretch.find_slip() : std::nullopt)
      finding.blame(slip->mistake, slip->words);
    blamed.push_back(&block);
  }
  if (const std::optional<Slip> slip = blamed.size() > 1 ? find_slip_across(table, blamed) : std::nullopt) {
    for (Finding& finding : findings) finding.blame(slip->mistake, slip->words);
  }
  return findings;
}

}  // namespace gradcheck::inline cpp::detail
