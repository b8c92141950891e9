#include "checkers/values/full_mode/jacobian.h"

#include <map>

#include "checkers/function/on_target.h"
#include "checkers/values/differences/probe.h"
#include "checkers/values/full_mode/pattern.h"
#include "checkers/values/full_mode/slabs.h"
#include "checkers/values/kinks/kinks.h"
#include "ops/vectorise.h"

namespace gradcheck {
namespace {

Tensor only_rows(const Tensor& weights, const std::vector<std::uint32_t>& rows) {
  Tensor kept = Tensor::zeros(weights.shape());
  for (const std::uint32_t j : rows) kept.writable_floats()[j] = weights.floats()[j];
  return kept;
}

/// For the bulk of the calls. A hearing makes plain ones.
Subject in_batches(const Subject& subject) {
  if (!subject.info().takes_plans) return subject;
  return called_with(subject, [](Request& request) {
    request.may_batch = true;
    request.manner.shares_graph = request.mode == Mode::pullback && request.queries[0].point.empty();
  });
}

/// The model bound of a glance is for sums of many terms; one term alone needs a margin, and its
/// rounding follows the size of typical outputs where it is itself small by cancellation.
GRADCHECK_VECTORISED void store_glance(const double* __restrict value, const double* __restrict bound,
                                       const double* __restrict y, Index count, double typical,
                                       double rounding, double* __restrict out) {
  for (Index j = 0; j < count; ++j) {
    const double own = model::lone_entry_cancellation * (std::abs(y[j]) + std::abs(value[j]));
    out[2 * j] = value[j];
    out[2 * j + 1] = model::lone_entry_margin * bound[j] + rounding * (own < typical ? own : typical);
  }
}

class JacobianCheck {
 public:
  JacobianCheck(const Subject& subject, const Trial& base, int place, std::uint64_t seed)
      : subject_(subject),
        base_(base),
        place_(place),
        seed_(seed),
        differencer_(subject),
        batched_(in_batches(subject)),
        pattern_(batched_, place, seed),
        x_(subject.input(place).floats()),
        m_(subject.y.size()),
        steps_(x_.size()),
        colour_of_(x_.size()),
        batch_(queries_in_a_batch(subject)),
        alone_(subject) {
    alone_.wrt = {subject.wrt[place]};
    forgiven_ = subject.rounding.forgiven() * magnitudes_of(base.claims[place].stored()).largest;
    too_loose_ = std::max(Yardstick(subject, base.claims[place], place, 1).typical,
                          subject.natural_scale * model::least_typical_share) *
                 model::loose_entry_share;
    for (std::size_t colour = 0; colour < pattern_.column_colours.size(); ++colour) {
      for (const Index i : pattern_.column_colours[colour]) {
        colour_of_[i] = static_cast<Index>(colour);
        const double step =
            signed_unit(random_bits(seed, i), differencer_.tuning.ladder_bits) * scale_of(x_[i]);
        steps_[i] = std::isfinite(x_[i]) ? step : 0;
      }
    }
  }

  Assessment run(const std::vector<Term>& skipped) {
    skip(skipped);
    constexpr Index stored_entries = Index{1} << 22;
    const Index colours = std::ssize(pattern_.column_colours);
    const Index block = std::max<Index>(1, stored_entries / m_);
    const Index calls_for_a_colour =
        subject_.precision() == DType::float64 ? 2 : 2 * differencer_.rungs(direction_of(0));
    subject_.session().announce("every Jacobian entry of " + name(), calls_for_a_colour * colours,
                                (colours + block - 1) / block * std::ssize(pattern_.row_colours));
    for (first_ = 0; first_ < colours && result_.findings.empty(); first_ += block) {
      last_ = std::min(colours, first_ + block);
      table_ = Tensor::uninitialised({last_ - first_, m_, 2});
      check_block();
    }
    return std::move(result_);
  }

 private:
  struct Tally {
    std::map<Index, Index> suspects;  ///< Column, and the row colour that it mismatched in.
    double worst_bound = 0;
    double largest = 0;
  };

  void skip(const std::vector<Term>& terms) {
    for (const Term& term : terms) {
      if (term.tensor == place_) steps_[term.index] = 0;
    }
  }

  void check_block() {
    const Tuning& tuning = differencer_.tuning;
    Tally tally;
    const bool quick = subject_.precision() == DType::float64;
    if (quick) {
      measure_by_glances();
      tally = compare_rows_on_one_graph();
    }
    if (!quick || !tally.suspects.empty() || pattern_broken_ ||
        !(tally.worst_bound <= model::jacobian_glance_share * tally.largest)) {
      // Kinks have been judged as subgradients already; their Jacobian entries do not exist.
      if (!std::exchange(kinks_skipped_, true)) skip(find_kinks(differencer_, base_, seed_));
      pattern_broken_ = false;
      for (Index colour = first_; colour < last_; ++colour) measure_by_ladder(colour);
      tally = compare_rows(alone_);
    }
    if (pattern_broken_)
      result_.add_doubt(
          fmt::format("the outputs that depend on {} change with the direction of the step, so its Jacobian "
                      "entries cannot be separated; use a smaller case",
                      name()));
    hear(tally);
    const double scale = tally.largest > tally.worst_bound / model::zero_gradient_ratio ? tally.largest : 0;
    const Resolution resolution{model::bounds_to_report * tally.worst_bound / (scale > 0 ? scale : 1) +
                                    (scale > 0 ? model::biases_to_report * tuning.bias : 0),
                                scale == 0};
    result_.limit_resolution(resolution);
    if (!(resolution.value <= 1))
      result_.add_doubt(
          fmt::format("some Jacobian entries of {} are lost in noise or next to a kink; use a wider dtype or "
                      "other inputs",
                      name()));
  }

  [[nodiscard]] const std::string& name() const { return subject_.names[subject_.wrt[place_]]; }

  [[nodiscard]] Direction direction_of(Index colour) const {
    const std::vector<Index>& columns = pattern_.column_colours[colour];
    Move move{place_, Elements(columns).where([&](Index i) { return steps_[i] != 0; })};
    for (Index k = 0; k < move.elements.size(); ++k) move.steps.push_back(steps_[move.elements[k]]);
    return {move};
  }

  double* row_of_table(Index colour) { return table_.writable_floats().data() + (colour - first_) * m_ * 2; }

  /// The pattern is never trusted: an output outside it must not move.
  void test_pattern(Index colour) {
    std::vector<char> covered(pattern_.groups.size());
    for (const Index column : pattern_.column_colours[colour]) {
      for (const std::uint32_t g : pattern_.groups_of[column]) covered[g] = 1;
    }
    const double* const row = row_of_table(colour);
    for (std::size_t g = 0; g < covered.size(); ++g) {
      if (covered[g] != 0) continue;
      for (const Index j : pattern_.groups[g].outputs) {
        if (std::abs(row[2 * j]) > row[2 * j + 1]) pattern_broken_ = true;
      }
    }
  }

  void measure_by_glances() {
    const Differencer differencer(batched_);
    const Index batch = std::max<Index>(1, batch_ / 2);
    for_each_task(subject_, (last_ - first_ + batch - 1) / batch, [&](Index task) {
      const Index first = first_ + task * batch;
      std::vector<Direction> directions;
      for (Index c = first; c < std::min(last_, first + batch); ++c) directions.push_back(direction_of(c));
      return [this, first, later = differencer.start_glance(directions)] { store_glances(first, later()); };
    });
  }

  void store_glances(Index colour, const std::vector<Slopes>& glances) {
    const Tuning& tuning = differencer_.tuning;
    for (const Slopes& slopes : glances) {
      store_glance(slopes.value.floats().data(), slopes.bound.floats().data(), subject_.y.floats().data(), m_,
                   subject_.y_sizes.mean, model::lone_entry_roundings * tuning.eps / tuning.glance_step,
                   row_of_table(colour));
      test_pattern(colour++);
    }
  }

  void measure_by_ladder(Index colour) {
    const Slopes slopes = differencer_.ladder(direction_of(colour));
    double* const row = row_of_table(colour);
    for (Index j = 0; j < m_; ++j) {
      row[2 * j] = slopes.value.floats()[j];
      row[2 * j + 1] = model::conviction_margin *
                       (slopes.bound.floats()[j] + 2 * differencer_.tuning.bias * std::abs(row[2 * j]));
    }
    test_pattern(colour);
  }

  void compare_row_colour(Index row_colour, const Claim& claim, std::vector<double>& rest,
                          Tally& tally) const {
    const Tensor dense = claim.dense();
    rest.assign(dense.floats().begin(), dense.floats().end());
    const double* const table = table_.floats().data();
    double worst = 0;
    double largest = 0;
    for (const Index j : pattern_.row_colours[row_colour]) {
      if (base_.weights.floats()[j] == 0) continue;
      const double per_weight = 1 / base_.weights.floats()[j];
      for (const std::uint32_t i : pattern_.groups[pattern_.group_of[j]].columns) {
        const double claimed = std::exchange(rest[i], 0) * per_weight * steps_[i];
        const Index colour = colour_of_[i];
        if (colour < first_ || colour >= last_ || steps_[i] == 0) continue;
        const double* const measured = table + ((colour - first_) * m_ + j) * 2;
        const bool is_loose = measured[1] > too_loose_;
        if (is_loose || !(std::abs(claimed - measured[0]) <= measured[1] + forgiven_ * std::abs(steps_[i])))
          tally.suspects.emplace(i, row_colour);
        if (!is_loose) worst = std::max(worst, measured[1]);
        largest = std::max(largest, std::abs(claimed));
      }
    }
    tally.worst_bound = std::max(tally.worst_bound, worst);
    tally.largest = std::max(tally.largest, largest);
    // What is left should be zero.
    const double noise = model::jacobian_zero_roundings * differencer_.tuning.eps * largest;
    if (first_ > 0 || std::ranges::all_of(rest, [](double v) { return v == 0; })) return;
    for (Index i = 0; i < std::ssize(rest); ++i) {
      if (steps_[i] != 0 && !(std::abs(rest[i] * steps_[i]) <= noise + forgiven_))
        tally.suspects.emplace(i, row_colour);
    }
  }

  /// A second backward pass may be refused or wrong, which is for another layer to say.
  [[nodiscard]] Tally compare_rows_on_one_graph() const {
    if (subject_.info().takes_plans) {
      try {
        Tally tally = compare_rows(in_batches(alone_));
        if (tally.suspects.empty()) return tally;
      } catch (const CallFailed&) {
        return compare_rows(alone_);
      }
    }
    return compare_rows(alone_);
  }

  [[nodiscard]] Tally compare_rows(const Subject& alone) const {
    const Index colours = std::ssize(pattern_.row_colours);
    std::vector<Tally> tallies((colours + batch_ - 1) / batch_);
    for_each_task(subject_, std::ssize(tallies), [&](Index task) {
      Tensors weights;
      for (Index c = task * batch_; c < std::min(colours, (task + 1) * batch_); ++c)
        weights.push_back(only_rows(base_.weights, pattern_.row_colours[c]));
      return [&, task, later = alone.start_gradients(weights)] {
        Index colour = task * batch_;
        std::vector<double> rest;
        for (const Claims& claims : later()) compare_row_colour(colour++, claims[0], rest, tallies[task]);
      };
    });
    Tally total;
    for (Tally& tally : tallies) {
      total.suspects.merge(tally.suspects);
      total.worst_bound = std::max(total.worst_bound, tally.worst_bound);
      total.largest = std::max(total.largest, tally.largest);
    }
    return total;
  }

  void hear(Tally& tally) {
    constexpr std::size_t hearings = model::jacobian_hearings;
    std::size_t heard = 0;
    subject_.session().has_open_mismatch = !tally.suspects.empty();
    for (const auto& suspect : tally.suspects) {
      if (++heard > hearings) {
        return result_.add_doubt(
            fmt::format("{} columns of the Jacobian of {} mismatch slightly and were not examined one by "
                        "one; use a smaller case",
                        tally.suspects.size() - hearings, name()));
      }
      const Tensor weights = only_rows(base_.weights, pattern_.row_colours[suspect.second]);
      Ruling ruling = judge(differencer_, base_, {{place_, suspect.first}}, weights, Standing::unknown,
                            random_bits(seed_, suspect.first));
      if (ruling.finding) return result_.findings.push_back(std::move(*ruling.finding));
      result_.add_doubt(ruling.doubt);
      tally.worst_bound = std::max(tally.worst_bound, ruling.bound * scale_of(x_[suspect.first]));
    }
  }

  const Subject& subject_;
  const Trial& base_;
  int place_;
  std::uint64_t seed_;
  Differencer differencer_;
  Subject batched_;
  Pattern pattern_;
  std::span<const double> x_;
  Index m_;
  std::vector<double> steps_;  ///< By column; 0 for one that is left out.
  std::vector<Index> colour_of_;
  Index batch_;
  Subject alone_;    ///< Asks for this input's gradient only.
  Index first_ = 0;  ///< The column colours in the table.
  Index last_ = 0;
  Tensor table_;  ///< [colour, output, {slope, bound}]
  std::atomic<bool> pattern_broken_ = false;
  bool kinks_skipped_ = false;
  double forgiven_ = 0;
  double too_loose_ = 0;  ///< An entry with a wider bound, as at a jump, needs a hearing.
  Assessment result_;
};

}  // namespace

Assessment verify_jacobian(const Subject& subject, const Trial& base, const std::vector<Term>& skipped,
                           std::uint64_t seed) {
  Assessment result;
  for (int place = 0; place < subject.places() && subject.y.size() > 0 && !result.is_final; ++place) {
    if (subject.input(place).size() > 0)
      result.absorb(attempt(
          [&] { return JacobianCheck(subject, base, place, random_bits(seed, place)).run(skipped); }));
  }
  return result;
}

Assessment for_each_row_colour(const Subject& exact, const Tensor& weights, std::uint64_t seed,
                               const std::function<Assessment(const Tensor&)>& compare) {
  Assessment result;
  for (int place = 0; place < exact.places(); ++place) {
    if (exact.input(place).size() == 0) continue;
    for (const std::vector<std::uint32_t>& rows :
         Pattern(in_batches(exact), place, random_bits(seed, place)).row_colours) {
      result.absorb(compare(only_rows(weights, rows)));
      if (!result.findings.empty()) return result;
    }
  }
  return result;
}

}  // namespace gradcheck
