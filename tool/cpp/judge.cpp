#include "tool/cpp/judge.h"

#include <cfenv>
#include <cmath>

#include "checkers/check.h"
#include "checkers/function/mishap.h"
#include "checkers/io/input_error.h"
#include "ops/error.h"
#include "ops/random.h"
#include "tool/cpp/numbers.h"
#include "tool/cpp/table.h"

namespace gradcheck::inline cpp::detail {
namespace {

/// The engine computes with NaN and infinity, which must not trap, nor leave flags behind.
class QuietArithmetic {
 public:
  QuietArithmetic() { std::feholdexcept(&saved_); }
  ~QuietArithmetic() { std::fesetenv(&saved_); }
  QuietArithmetic(const QuietArithmetic&) = delete;
  QuietArithmetic& operator=(const QuietArithmetic&) = delete;

 private:
  std::fenv_t saved_{};
};

void validate(const Options& options) {
  constexpr double longest_timeout = 1e8;
  if (options.mode != "auto" && options.mode != "full")
    throw Misuse(fmt::format("Options::mode is '{}'; use auto or full", options.mode));
  if (!(options.timeout > 0 && options.timeout <= longest_timeout))
    throw Misuse(fmt::format("Options::timeout is {}; give seconds above 0, up to {}", options.timeout,
                             longest_timeout));
  for (const auto& [name, share] :
       {std::pair("accuracy", options.accuracy), std::pair("tolerance", options.tolerance)}) {
    if (!(share >= 0 && share < 1))
      throw Misuse(fmt::format("Options::{} is {}; give a share below 1, such as 1e-6", name, share));
  }
  for (const std::string& way : options.skip) {
    if (way != "ones" && way != "unasked")
      throw Misuse(fmt::format("Options::skip has '{}'; use ones or unasked", way));
  }
}

Assessment run_engine(View& view, const CheckOptions& options, double tolerance) {
  Case shown = view.make_case();
  shown.tolerance = tolerance;
  Outcome outcome = gradcheck::check(shown, view, options);
  return {.findings = std::move(outcome.findings),
          .doubt = std::move(outcome.reason),
          .resolution = outcome.resolution,
          .notes = std::move(outcome.notes)};
}

CheckOptions engine_options(const Options& options) {
  CheckOptions made;
  made.seed = options.seed;
  made.full = options.mode == "full";
  made.timeout = Seconds(options.timeout);
  return made;
}

/// As Python's `check` does it.
Assessment check_as_given(Callee& callee, const Options& options) {
  // One call first, for this library's own words on what it throws or on its shape.
  if (callee.kind == Derivative::vjp) {
    std::vector<double> dy(callee.rows());
    for (std::size_t row = 0; row < dy.size(); ++row)
      dy[row] = signed_unit(random_bits(options.seed, row), 8);
    callee.pullback(callee.x, dy);
  } else {
    callee.linearise(callee.x);
  }
  View view(callee, options, nullptr);
  return run_engine(view, engine_options(options), options.tolerance);
}

/// The engine judges the whole Jacobian in its natural units, and then the entries that those do not suit.
class JacobianJudge {
 public:
  JacobianJudge(Callee& callee, const Options& options)
      : callee_(callee),
        options_(options),
        engine_(engine_options(options)),
        deadline_(from_now(engine_.timeout)),
        claimed_(callee.linearise(callee.x)) {
    Index wanted = 0;
    for (const Block& block : callee.blocks) wanted += block.is_wanted ? block.size() : 0;
    const bool fits_in_memory = callee.rows() * callee.columns() <= numbers::entries_of_a_table;
    engine_.full = engine_.full || (wanted <= numbers::few_columns && fits_in_memory);
    engine_.thorough = false;  // Its diagnosis is for a vjp.
    is_by_column_ = engine_.full && fits_in_memory;
    can_tabulate_ = fits_in_memory && wanted <= numbers::columns_of_a_table;
    if (callee.linearise(callee.x).partials == claimed_.partials) known_ = &claimed_;
  }

  Assessment run() {
    scales_ = find_scales(callee_, claimed_, is_by_column_, deadline_);
    std::optional<Finding> changed = find_changed_value(callee_, claimed_, scales_);
    if (changed && callee_.values(callee_.x) == callee_.y) return Assessment::of(std::move(changed));

    // Without a table, the engine applies the tolerance, which is a share in the user's own units.
    const bool keeps_units = options_.tolerance > 0 && !can_tabulate_;
    whole_ = keeps_units ? std::make_unique<View>(callee_, options_, known_)
                         : std::make_unique<View>(callee_, options_, known_, scales_);
    Assessment result = whole_->inputs.empty() ? Assessment() : look_through(*whole_);
    if (!keeps_units) look_at_each(scales_.looks_apart, result);
    if (options_.tolerance == 0) look_at_each(scales_.second_looks, result);
    if (result.findings.empty()) result.absorb(callee_.check_other_calls(claimed_, scales_));
    if (result.passed() && is_by_column_ && options_.tolerance == 0)
      result.absorb(find_hidden_columns(callee_, claimed_, scales_));
    if (options_.tolerance > 0) result.limit_resolution({2 * numbers::tolerance_margin * options_.tolerance});
    return result;
  }

 private:
  static bool is_about_an_entry(const Finding& finding) {
    return finding.entry &&
           (finding.kind == FindingKind::wrong_gradient || finding.kind == FindingKind::non_finite_gradient);
  }

  void look_at_each(const std::vector<Scales::Look>& looks, Assessment& result) {
    for (const Scales::Look& look : looks) {
      if (result.ends_the_check()) return;
      if (Clock::now() > deadline_) throw CutShort();
      View view(callee_, options_, known_, scales_, look);
      Assessment found = look_through(view);
      result.absorb(look.is_essential ? std::move(found) : Assessment{.findings = std::move(found.findings)});
    }
  }

  Assessment look_through(View& view) {
    Assessment result = run_engine(view, engine_, can_tabulate_ ? 0 : options_.tolerance);
    result.doubt = view.with_callees_indices(std::move(result.doubt));
    const bool mismatches = std::ranges::any_of(result.findings, is_about_an_entry);
    for (Finding& finding : result.findings) finding = in_callees_terms(finding, view);
    if (!mismatches || !can_tabulate_ || !tabulate(view)) return result;
    Assessment excuses = table_->excuse(options_.tolerance);
    if (std::vector<Finding> explained = explain(*table_); !explained.empty())
      return {.findings = std::move(explained)};
    std::erase_if(result.findings,
                  [&](const Finding& finding) { return is_excused(finding, excuses.passed()); });
    if (!result.findings.empty()) return result;
    excuses.resolution = {model::biases_to_report * model::bias(callee_.precision())};
    return excuses;
  }

  [[nodiscard]] bool is_excused(const Finding& finding, bool is_table_sharp) const {
    if (finding.kind != FindingKind::wrong_gradient || finding.mistake) return false;
    // With a tolerance, the table has held every entry to it.
    if (options_.tolerance > 0) return true;
    // A weighted sum that no single entry bears out comes from the rounding of an output that is nearly zero.
    if (!finding.entry) return is_table_sharp;
    const Block& block = *std::ranges::find(callee_.blocks, finding.input, &Block::name);
    return table_->at(finding.entry->index[0], block.offset + finding.entry->index[1]).is_excused;
  }

  /// False if the time runs out.
  bool tabulate(View& view) {
    return attempt([&] {
             if (!table_) {
               table_.emplace(callee_, claimed_, scales_).measure(*whole_, engine_);
               for (const Scales::Look& look : scales_.looks_apart) {
                 View apart(callee_, options_, known_, scales_, look);
                 table_->measure(apart, engine_);
               }
             }
             if (&view != whole_.get()) table_->measure(view, engine_);
             return Assessment();
           })
        .passed();
  }

  [[nodiscard]] Finding in_callees_terms(const Finding& found, const View& view) const {
    Finding finding{.kind = found.kind, .message = found.message, .input = found.input};
    const auto input =
        std::ranges::find(view.inputs, found.input, [](const View::Input& i) { return i.block->name; });
    if (!found.entry || input == view.inputs.end()) return finding;
    const auto flat = [](const std::vector<Index>& index, const Shape& shape) {
      Index position = 0;
      for (int axis = 0; axis < std::ssize(index); ++axis) position = position * shape[axis] + index[axis];
      return position;
    };
    const Index column = input->columns[flat(found.entry->index, input->shape)];
    if (const std::optional<Mismatch>& entry = found.jacobian) {
      const Index row = view.rows[flat(entry->index, callee_.y_shape)];
      const double factor = view.factor(row, column);
      finding.entry = {{row, column - input->block->offset},
                       entry->got * factor,
                       entry->expected * factor,
                       entry->bound * factor};
    } else {
      finding.add_advice(fmt::format("it shows in column {}", column - input->block->offset));
    }
    if (found.mistake == Mistake::invalid_subgradient)
      finding.blame(Mistake::invalid_subgradient,
                    "not a valid subgradient: at this kink it must lie between the slopes on either side");
    return finding;
  }

  Callee& callee_;
  const Options& options_;
  CheckOptions engine_;
  Clock::time_point deadline_;
  Linearisation claimed_;
  bool is_by_column_ = false;
  bool can_tabulate_ = false;
  const Linearisation* known_ = nullptr;
  Scales scales_;
  std::unique_ptr<View> whole_;
  std::optional<Table> table_;
};

Result judge(Callee& callee, const Options& options) {
  const bool is_by_entry = callee.kind != Derivative::vjp && !options.reference && !options.surrogate;
  Assessment found;
  try {
    callee.start();
    if (!options.dy.empty() && (callee.kind != Derivative::vjp || std::ssize(options.dy) != callee.rows()))
      throw Misuse(
          fmt::format("Options::dy has {} entries; it is for a vjp, and needs one for each of the {} outputs",
                      options.dy.size(), callee.rows()));
    if (callee.rows() == 0 ||
        std::ranges::none_of(callee.blocks, [](const Block& b) { return b.is_wanted && b.size() > 0; }))
      throw Misuse(fmt::format("there is nothing to check: {} is empty",
                               callee.rows() == 0 ? "the output" : "what is differentiated"));
    found = attempt(
        [&] { return is_by_entry ? JacobianJudge(callee, options).run() : check_as_given(callee, options); });
  } catch (const Refusal& refusal) {
    found = Assessment::of(refusal.finding);
  }
  for (const Finding& finding : found.findings) {
    const auto block = std::ranges::find(callee.blocks, finding.input, &Block::name);
    if (finding.entry && block != callee.blocks.end() && !callee.remark_on(*block).empty())
      found.add_note(callee.remark_on(*block));
  }
  if (!callee.refusal_nearby.empty()) found.add_note("at some points nearby, " + callee.refusal_nearby);
  return result_of(std::move(found), callee, is_by_entry);
}

}  // namespace

Result judge(const std::function<std::unique_ptr<Callee>()>& make, const Options& options) {
  const QuietArithmetic quiet;
  try {
    validate(options);
    return judge(*make(), options);
  } catch (const Misuse& error) {
    return error_result(error.what());
  } catch (const InputError& error) {
    return error_result(error.located());
  } catch (const OpError& error) {
    return error_result(error.what());
  }
}

}  // namespace gradcheck::inline cpp::detail
