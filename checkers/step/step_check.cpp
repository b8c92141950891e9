#include "checkers/step/step_check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <functional>
#include <set>

#include "checkers/step/causes.h"
#include "checkers/step/rounding.h"

namespace gradcheck::step {
namespace {

class StepCheck {
 public:
  explicit StepCheck(Step& step) : step_(step), start_(step, step.survey({})), point_(start_) {}

  Judgement run() {
    if (!std::isfinite(point_.survey.loss)) {
      result().add_doubt(
          fmt::format("the loss is {}; choose a batch for which it is finite", point_.survey.loss));
      return judgement_;
    }
    find_non_finite();
    if (!result().findings.empty()) return judgement_;
    find_disagreement();
    if (!verify()) {
      // Zeros and rounded weights often lie on a kink, and a fault is there at any point.
      point_ = Point(step_, step_.survey(point_.shift_to_nearby()));
      if (start_.is_coarse()) point_.coarsen();
      is_nearby_ = true;
      verify();
    }
    find_left_out();
    if (!result().findings.empty()) return judgement_;
    account_for_resolution();
    if (step_.is_wide && !step_.has_overflowed_scale && result().doubt.empty())
      result().absorb(compare_with_wide(start_));
    return judgement_;
  }

 private:
  Assessment& result() { return judgement_.assessment; }

  Parts parts_where(const std::function<bool(std::size_t)>& is_wanted) const {
    Parts parts;
    for (std::size_t part = 0; part < step_.parts.size(); ++part) {
      if (!disputed_.contains(part) && is_wanted(part)) parts.push_back(part);
    }
    return parts;
  }

  /// One for each parameter and kind, with the ranks of all its parts.
  void report(Finding finding) {
    const auto known = std::ranges::find_if(result().findings, [&](const Finding& other) {
      return other.input == finding.input && other.kind == finding.kind;
    });
    if (known == result().findings.end()) return result().findings.push_back(std::move(finding));
    std::set<int> ranks(known->ranks.begin(), known->ranks.end());
    ranks.insert(finding.ranks.begin(), finding.ranks.end());
    known->ranks.assign(ranks.begin(), ranks.end());
  }

  void find_non_finite() {
    for (std::size_t part = 0; part < step_.parts.size(); ++part) {
      for (const Sums& copy : point_.survey.copies[part]) {
        if (std::isfinite(copy.norm) && (std::isfinite(copy.error) || step_.has_overflowed_scale)) continue;
        Finding finding{.kind = FindingKind::non_finite_gradient,
                        .message = "the loss is finite, and .grad holds a NaN or an infinity",
                        .input = step_.parts[part].name};
        if (std::isfinite(copy.norm))
          finding.blame(Mistake::narrow_range,
                        fmt::format("it is finite in float64, and not in {}", name_of(step_.precision)));
        if (step_.ranks > 0) finding.ranks = {copy.rank};
        report(std::move(finding));
      }
    }
  }

  void find_disagreement() {
    const auto disagree = [&](std::size_t part) {
      const double allowed = model::random_margin * (point_.slack() * point_.most(part, &Sums::norm) +
                                                     point_.most(part, &Sums::blur)) +
                             model::faint_share * point_.largest_sensitivity / point_.unit(part);
      const std::vector<Sums>& copies = point_.survey.copies[part];
      return std::ranges::any_of(copies, [&](const Sums& copy) {
        return std::hypot(copy.dots[0] - copies[0].dots[0], copy.dots[1] - copies[0].dots[1]) > allowed;
      });
    };
    int probes = 0;
    for (const std::size_t part : parts_where(disagree)) {
      std::optional<Slope> slope;
      if (probes++ < model::factor_probes) slope = point_.glance(point_.line(Direction::random, {part}));
      report(explain_disagreement(point_, part, slope));
      disputed_.insert(part);
    }
  }

  /// False if a first glance disagrees, and the check is to start again nearby.
  bool verify() {
    const Parts clear = parts_where([&](std::size_t part) { return !point_.is_faint(part); });
    const Parts moving = parts_where([&](std::size_t part) { return !point_.is_zero(part); });
    const Parts zero = parts_where([&](std::size_t part) { return point_.is_zero(part); });
    resolutions_.fill(std::vector<double>(step_.parts.size(), infinity));
    const std::size_t known = judgement_.witnesses.size();
    for (const Direction direction : {Direction::along, Direction::random, Direction::largest}) {
      if (direction == Direction::largest && !is_nearby_) break;
      if (direction == Direction::largest && step_.tolerance == 0) break;
      if (!settle(direction, direction == Direction::random ? moving : clear, 1)) return false;
      if (judgement_.witnesses.size() > known) break;
      Parts coarse = clear;
      std::erase_if(coarse,
                    [&](std::size_t part) { return resolution(direction, part) <= model::fine_enough; });
      if (!settle(direction, coarse, point_.is_coarse() ? 2 : model::longer_moves)) return false;
      if (judgement_.witnesses.size() > known) break;
    }
    return settle(Direction::random, zero, 1);
  }

  double& resolution(Direction direction, std::size_t part) {
    return resolutions_[static_cast<std::size_t>(direction)][part];
  }

  bool settle(Direction direction, const Parts& parts, double stretch) {
    if (parts.empty()) return true;
    Slope slope = point_.glance(point_.line(direction, parts, stretch));
    if (slope.truth == 0 && slope.claimed != 0 && step_.returns_a_number && !point_.is_coarse() &&
        direction == Direction::along && stretch == 1) {
      start_.coarsen();
      point_.coarsen();
      slope = point_.glance(point_.line(direction, parts, stretch));
    }
    if (!point_.agrees(slope)) {
      if (!is_nearby_) return false;
      slope = point_.extrapolate(slope.line);
    }
    if (slope.is_wrong && convict(slope)) return true;
    // A gap that is neither within its bound nor a finding limits what a pass can say.
    for (const Move& move : slope.line.moves) {
      const double unseen = slope.bound + slope.gap();
      const double share = slope.is_wrong ? point_.admitted(slope.line.only({move.part})) : unseen;
      double& kept = resolution(direction, move.part);
      kept =
          std::min(kept, share / (point_.is_faint(move.part) ? move.length : point_.weight(direction, move)));
      if (point_.is_zero(move.part) && !point_.agrees(slope) && slope.gap() > slope.bound)
        result().add_doubt(
            "some parameters without a gradient seem to move the loss, which is too rough to tell");
    }
    was_tolerated_ = was_tolerated_ || slope.is_wrong;
    return true;
  }

  bool convict(const Slope& slope) {
    const Search search = find_culprits(point_, slope);
    if (search.culprits.empty() && search.suspects.empty()) return false;
    for (Finding& finding : explain(point_, slope, search)) report(std::move(finding));
    std::vector<std::string> stretches;
    for (const Slope& suspect : search.suspects) {
      stretches.push_back(fmt::format("{} to {}", step_.parts[suspect.line.moves.front().part].name,
                                      step_.parts[suspect.line.moves.back().part].name));
    }
    if (!stretches.empty())
      result().add_note(fmt::format("{}gradients are wrong among {}", search.culprits.empty() ? "" : "more ",
                                    fmt::join(stretches, ", and among ")));
    judgement_.witnesses.push_back(slope);
    return true;
  }

  void find_left_out() {
    for (std::size_t part = 0; part < step_.parts.size(); ++part) {
      if (step_.parts[part].is_in_optimizer || start_.is_faint(part)) continue;
      Finding finding{.kind = FindingKind::missing_gradient,
                      .message = "it moves the loss, and no optimizer holds it, so it is never updated",
                      .input = step_.parts[part].name};
      if (step_.ranks > 0) finding.ranks = step_.parts[part].ranks;
      report(std::move(finding));
    }
  }

  void account_for_resolution() {
    const Parts clear = parts_where([&](std::size_t part) { return !point_.is_faint(part); });
    if (clear.empty())
      return result().add_doubt("no parameter has a gradient or moves the loss; is this the step's model?");
    for (const std::size_t part : clear) {
      const double across = resolution(Direction::random, part);
      result().limit_resolution({std::max(across, point_.slack())});
      if (was_tolerated_ || !result().doubt.empty()) continue;
      if (resolution(Direction::along, part) <= model::coarsest_along && across <= model::coarsest_across)
        continue;
      result().add_doubt(fmt::format(
          "the loss is too {} to verify the gradient of {}{}", point_.is_coarse() ? "coarse" : "rough",
          step_.parts[part].name,
          point_.is_coarse() && step_.precision > DType::float32 ? "; check the step in float32" : ""));
    }
    if (step_.tolerance > 0)
      result().add_note(
          fmt::format("errors below {:g} of a gradient's largest entry are admitted", step_.tolerance));
  }

  Step& step_;
  Point start_;
  Point point_;
  bool is_nearby_ = false;
  bool was_tolerated_ = false;
  std::set<std::size_t> disputed_;
  std::array<std::vector<double>, 4> resolutions_;  ///< By direction and part.
  Judgement judgement_;
};

}  // namespace

Judgement check_step(Step& step) { return StepCheck(step).run(); }

bool is_mended(Step& step, const Slope& witness) {
  Point point(step, step.survey({}));
  const Slope slope = point.glance(witness.line);
  return slope.gap() <=
         std::min(witness.gap() / 4, model::conviction_margin * witness.bound + point.admitted(witness.line) +
                                         model::mended_share * witness.gap());
}

}  // namespace gradcheck::step
