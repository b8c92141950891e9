#include "tool/cpp/table.h"

#include "checkers/function/on_domains.h"
#include "checkers/function/on_target.h"
#include "checkers/values/differences/column.h"
#include "tool/cpp/numbers.h"
#include "tool/cpp/second_opinion.h"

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
  if (view.inputs.empty()) return;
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

Assessment Table::excuse(double tolerance) {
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
  SecondOpinion other(callee, scales_);
  const auto is_negligible = [&](Index row, Index column, const Cell& entry) {
    const double gap = entry.gap();
    const double share = in_units(row, column, gap) / std::min(of_rows[row], of_columns[column]);
    if (share <= numbers::hidden_term_share && other.is_right_at_long_steps(row, column, entry.got, gap))
      return true;
    return share <= model::bias(callee.precision()) &&
           (gap <= numbers::faint_entry_share * std::abs(entry.expected) ||
            other.is_right_nearby(row, column, gap));
  };

  Assessment result;
  for (const Block& block : callee.blocks) {
    if (!block.is_wanted) continue;
    double largest = 0;
    for (Index k = 0; k < callee.rows() * block.size(); ++k)
      largest = std::max(largest, std::abs(at(k / block.size(), block.offset + k % block.size()).expected));
    const double allowed = numbers::tolerance_margin * tolerance * largest;
    double worst = 0;
    for (Index k = 0; k < callee.rows() * block.size(); ++k) {
      const Index row = k / block.size();
      const Index column = block.offset + k % block.size();
      Cell& entry = cell(row, column);
      if (!(entry.bound <= allowed ||
            in_units(row, column, entry.bound) <=
                model::fine_enough(callee.precision()) * std::max(of_columns[column], 1.0)))
        result.add_doubt(
            fmt::format("the {} is approximate, and column {} for {} is too noisy, or too near a kink, to "
                        "tell by how much",
                        callee.noun(), column - block.offset, block.name));
      if (entry.gap() == 0 || !std::isfinite(entry.gap() + entry.bound)) continue;
      entry.is_excused =
          entry.is_excused || entry.gap() <= allowed + (tolerance > 0 ? entry.bound : 0) ||
          (entry.gap() > entry.bound / (2 * model::conviction_margin) && is_negligible(row, column, entry));
      if (entry.is_excused && entry.gap() > entry.bound) worst = std::max(worst, entry.gap() / largest);
      const double precisely =
          std::min(entry.gap(), numbers::right_share(callee.precision()) * std::abs(entry.got));
      if (entry.is_wrong() && entry.got != 0 &&
          other.is_right_at_long_steps(row, column, entry.got, precisely)) {
        entry.is_excused = true;
        result.add_doubt(
            fmt::format("row {}, column {} for {} is right for long steps, but short ones find {:.6g} in "
                        "place of {:.6g}; a small-angle branch or cancellation in the function does that, "
                        "and so does a term that the {} leaves out",
                        row, column - block.offset, block.name, entry.expected, entry.got, callee.noun()));
      }
    }
    if (worst > 0)
      result.add_note(fmt::format(
          "the {} for {} is off by up to {:.1e} of its largest entry, which {}", callee.noun(), block.name,
          worst, tolerance > 0 ? fmt::format("the tolerance of {:g} allows", tolerance) : "is negligible"));
  }
  return result;
}

}  // namespace gradcheck::inline cpp::detail
