#include "tool/cpp/table.h"

#include "checkers/function/on_domains.h"
#include "checkers/function/on_target.h"
#include "checkers/values/differences/column.h"
#include "tool/cpp/numbers.h"

namespace gradcheck::inline cpp::detail {

Table::Table(Callee& measured, const Linearisation& claimed, const Scales& scales)
    : callee(measured), scales_(scales), cells_(measured.rows() * measured.columns()) {
  for (const Partial& partial : claimed.partials) cell(partial.row, partial.column).got += partial.value;
}

void Table::turn_along_domain(const Case& shown, int place, const View& view) {
  const View::Input& input = view.inputs[place];
  for (const Index row : view.rows) {
    Tensor given = Tensor::uninitialised(input.shape);
    for (Index i = 0; i < given.size(); ++i) given.writable_floats()[i] = cell(row, input.columns[i]).got;
    const Tensor turned = along_domain(shown, place, given);
    for (Index i = 0; i < given.size(); ++i) cell(row, input.columns[i]).got = turned.floats()[i];
  }
}

void Table::measure(View& view, const CheckOptions& options) {
  const Case shown = view.make_case();
  Session session(view, options);
  const Subject subject = on_target(session, shown);
  Differencer differencer(subject);
  for (int place = 0; place < subject.places(); ++place) {
    const std::vector<Index>& columns = view.inputs[place].columns;
    if (view.inputs[place].block->domain) turn_along_domain(shown, place, view);
    for (Index i = 0; i < std::ssize(columns); ++i) {
      // Not measure_column, whose steps of a few ulps can take one output's rounding for its slope.
      const auto first = along_line(differencer, {{place, i}}, random_bits(options.seed, 2 * columns[i]));
      const auto second =
          along_line(differencer, {{place, i}}, random_bits(options.seed, 2 * columns[i] + 1));
      const Slopes one = differencer.ladder(first.first);
      const Slopes other = differencer.ladder(second.first);
      for (Index j = 0; j < std::ssize(view.rows); ++j) {
        const double factor = view.factor(view.rows[j], columns[i]);
        const double slope = one.value.floats()[j] / first.second;
        const double spread = std::abs(slope - other.value.floats()[j] / second.second);
        const double bound =
            factor * model::conviction_margin *
            (one.bound.floats()[j] / first.second + spread + differencer.tuning.bias * std::abs(slope));
        Cell& entry = cell(view.rows[j], columns[i]);
        if (!(bound < entry.bound) || !std::isfinite(slope)) continue;
        entry.expected = slope * factor + 0.0;
        entry.bound = bound + numbers::zero_roundings * scales_.eps * factor;
      }
    }
  }
}

/// A small-angle branch drops an entry that is passing through zero, and keeps it where it matters. A term
/// that is wrong stays wrong when it grows.
bool Table::is_right_when_larger(Index row, Index column, double gap) {
  const DType precision = callee.precision();
  for (const std::uint64_t seed : {1, 2}) {
    const std::vector<double> point = scales_.nearby(callee, seed);
    const std::optional<Linearisation> there = callee.linearise_near(point);
    std::array<std::vector<double>, 2> ends{point, point};
    for (const int side : {0, 1})
      ends[side][column] = round_to(
          point[column] + (1 - 2 * side) * model::glance_step(precision) * scales_.of_columns[column],
          precision);
    const auto up = callee.values_near(ends[0]);
    const auto down = callee.values_near(ends[1]);
    if (!there || !up || !down) continue;
    double got = 0;
    for (const Partial& partial : there->partials)
      got += partial.row == row && partial.column == column ? partial.value : 0;
    const double slope = ((*up)[row] - (*down)[row]) / (ends[0][column] - ends[1][column]);
    if (gap * numbers::sway_step <= model::bias(precision) * std::abs(slope) &&
        std::abs(got - slope) <= numbers::right_share(precision) * std::abs(slope))
      return true;
  }
  return false;
}

std::vector<std::string> Table::excuse(double tolerance, std::vector<Partial>& corrections) {
  const auto in_units = [&](Index row, Index column, double value) {
    return std::abs(value) * scales_.of_columns[column] / scales_.of_rows[row];
  };
  std::vector<double> of_rows(callee.rows());
  std::vector<double> of_columns(callee.columns());
  for (Index row = 0; row < callee.rows(); ++row) {
    for (Index column = 0; column < callee.columns(); ++column) {
      const double size = in_units(row, column, at(row, column).expected);
      of_rows[row] = std::max(of_rows[row], size);
      of_columns[column] = std::max(of_columns[column], size);
    }
  }
  const auto is_negligible = [&](Index row, Index column, double gap) {
    return in_units(row, column, gap) <=
               model::bias(callee.precision()) * std::min(of_rows[row], of_columns[column]) &&
           is_right_when_larger(row, column, gap);
  };

  std::vector<std::string> notes;
  for (const Block& block : callee.blocks) {
    double largest = 0;
    for (Index k = 0; k < callee.rows() * block.size(); ++k)
      largest = std::max(largest, std::abs(at(k / block.size(), block.offset + k % block.size()).expected));
    double worst = 0;
    for (Index k = 0; k < callee.rows() * block.size(); ++k) {
      const Index row = k / block.size();
      const Index column = block.offset + k % block.size();
      Cell& entry = cell(row, column);
      // The engine's own measurement may convict an entry that this one only just lets through.
      if (entry.is_excused || !(entry.gap() > entry.bound / (2 * model::conviction_margin))) continue;
      if (entry.gap() > numbers::tolerance_margin * tolerance * largest &&
          !is_negligible(row, column, entry.gap()))
        continue;
      entry.is_excused = true;
      corrections.push_back({row, column, entry.expected - entry.got});
      worst = std::max(worst, entry.gap() / largest);
    }
    if (worst > 0)
      notes.push_back(fmt::format(
          "the {} for {} is off by up to {:.1e} of its largest entry, which {}", callee.noun(), block.name,
          worst, tolerance > 0 ? fmt::format("the tolerance of {:g} allows", tolerance) : "is negligible"));
  }
  return notes;
}

}  // namespace gradcheck::inline cpp::detail
