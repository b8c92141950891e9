#include "checkers/values/differences/bisection.h"

#include <deque>
#include <numeric>
#include <set>

#include "checkers/values/differences/glances.h"
#include "checkers/values/differences/group_search.h"
#include "checkers/values/differences/joint_probe.h"
#include "checkers/values/kinks/kinks.h"

namespace gradcheck {
namespace {

struct GaveWay {};

/// What the searches of a subject's inputs share.
struct Context {
  Differencer& differencer;
  const Trial& base;
  Random random;
  double mean_weight;
  std::map<int, double> joint_bounds;
  const std::function<bool()>& gives_way;
  Foresight foresight{differencer};
  Assessment result = {};
  bool resolves_small_steps = false;
  std::optional<KinkReport> kinks = {};
  Index kinks_cleared = 0;
  bool on_a_stair = false;
  std::set<int> bands_cleared = {};  ///< The places whose small entries need no probe of their own.

  const KinkReport& kink_report() {
    if (kinks) return *kinks;
    const std::vector<Term> found = find_kinks(differencer, base, random.bits());
    kinks = found.empty() ? KinkReport() : examine_kinks(differencer, base, found, random.bits());
    int hearings = 0;
    for (const Survey::Sum& tie : kinks->survey.ties) {
      if (tie.range.locate(sum_at(base.claims, tie.terms)) != Standing::outside ||
          ++hearings > model::kink_hearings)
        continue;
      Ruling ruling = judge(differencer, base, tie.terms, {}, Standing::outside, random.bits());
      result.add_doubt(ruling.doubt);
      if (ruling.finding && !tie_finding) tie_finding = std::move(ruling.finding);
    }
    return *kinks;
  }

  /// Reported only if no single entry is wrong, which would be the plainer cause.
  std::optional<Finding> tie_finding = {};
};

class InputSearch {
 public:
  InputSearch(Context& context, int place)
      : context_(context),
        subject_(context.differencer.subject),
        tuning_(context.differencer.tuning),
        place_(place),
        x_(subject_.input(place).floats()),
        whole_(std::ssize(x_)),
        is_finite_(magnitudes_of(x_).all_finite),
        claim_(context.base.claims[place]),
        prober_(context.differencer, context.foresight, context.base, place, context.mean_weight,
                context.random.bits()),
        yardstick_(prober_.yardstick),
        glances_(context.differencer, prober_, context.base, place, context.resolves_small_steps),
        splits_left_(std::clamp<Index>(model::split_elements / subject_.size(), model::fewest_splits,
                                       model::most_splits)) {}

  /// Those that `run` will take if all goes well, after one along `all_bands`.
  [[nodiscard]] std::vector<Direction> likely_glances(const Direction& all_bands) {
    if (!yardstick_.all_finite || !is_finite_) return {};
    std::vector<Direction> directions;
    if (!context_.joint_bounds.contains(place_)) directions.push_back(prober_.direction_of_glance(0, whole_));
    if (std::ranges::count(all_bands, place_, &Move::place) > 0) return directions;
    for (const Elements& band : bands_of_whole())
      directions.push_back(prober_.direction_of_glance(directions.size(), band));
    return directions;
  }

  /// The small entries of a large input, which are one band.
  [[nodiscard]] std::optional<Move> lone_band() {
    if (std::ssize(x_) <= chunk_elements || !yardstick_.all_finite || !is_finite_ || bands_of_whole().empty())
      return std::nullopt;
    return prober_.direction_of_glance(1, bands_of_whole()[0])[0];
  }
  /// Those of all its bands.
  [[nodiscard]] std::optional<Move> small_entries() {
    if (!yardstick_.all_finite || !is_finite_ || bands_of_whole().empty()) return std::nullopt;
    std::vector<Index> all;
    for (const Elements& band : bands_of_whole()) {
      for (Index k = 0; k < band.size(); ++k) all.push_back(band[k]);
    }
    return prober_.direction_of_glance(1, Elements(std::move(all)))[0];
  }
  [[nodiscard]] const Prober& prober() const { return prober_; }
  [[nodiscard]] int place() const { return place_; }

  /// Starts with an element that is likely to be wrong.
  void run_from(Index suspect) {
    hear(suspect, context_.base.weights);
    finding_ ? conclude() : run({});
  }

  void run(const std::vector<Term>& skipped) {
    for (const Term& term : skipped) {
      if (term.tensor == place_) settled_.insert(term.index);
    }
    Elements elements = usable_elements();
    if (const auto joint = context_.joint_bounds.find(place_); joint != context_.joint_bounds.end()) {
      accept(joint->second);
      context_.resolves_small_steps = true;
    } else if (!finding_ && elements.size() > 0) {
      examine(elements, true);
    }
    if (!finding_ && !has_only_jumps_ && !context_.bands_cleared.contains(place_) &&
        looks_at_small_entries()) {
      elements = unsettled(elements);
      for (const Elements& band : elements == whole_ ? bands_of_whole() : small_bands(elements)) {
        if (!finding_) examine(band, false);
      }
    }
    conclude();
  }

 private:
  [[nodiscard]] Elements unsettled(const Elements& elements) const {
    return settled_.empty() ? elements : elements.where([&](Index i) { return !settled_.contains(i); });
  }

  Elements usable_elements() {
    Elements elements = unsettled(whole_);
    if (!is_finite_) {
      elements = elements.where([&](Index i) { return std::isfinite(x_[i]); });
      context_.result.add_note(fmt::format(
          "the elements of {} that are not finite cannot be moved, so their gradient is not checked",
          subject_.names[subject_.wrt[place_]]));
    }
    if (yardstick_.all_finite) return elements;
    const Elements non_finite = elements.where([&](Index i) { return !std::isfinite(claim_.at(i)); });
    constexpr Index hearings = model::non_finite_hearings;
    for (Index k = 0; k < non_finite.size() && !finding_; k += (non_finite.size() + hearings - 1) / hearings)
      hear(non_finite[k], {});
    return elements.where([&](Index i) { return std::isfinite(claim_.at(i)); });
  }

  /// Entries far below the largest, which its rounding would hide, in bands of similar size.
  [[nodiscard]] std::vector<Elements> small_bands(const Elements& elements) const {
    const bool large = elements.size() > chunk_elements;
    std::vector<std::vector<Index>> bands(large ? 1 : 4);
    const double limit = std::ldexp(large ? yardstick_.typical : yardstick_.largest, -model::band_bits);
    const auto consider = [&](Index i, double g) {
      const double size = std::abs(g) * scale_of(x_[i]);
      if (!(size < limit)) return;
      const int band =
          size <= glances_.noise_of_a_zero() ? 3 : std::min(std::ilogb(limit / size) / model::band_bits, 2);
      bands[large ? 0 : band].push_back(i);
    };
    if (large && elements.is_stretch()) {
      const std::span<const double> stored = claim_.stored();
      for (Index k = 0; k < std::ssize(stored); ++k) {
        if (std::abs(stored[k]) < limit) consider(claim_.index_of_stored(k), stored[k]);
      }
    } else {
      for (Index k = 0; k < elements.size(); ++k) consider(elements[k], claim_.at(elements[k]));
    }
    std::vector<Elements> result;
    for (std::vector<Index>& band : bands) {
      if (!band.empty()) result.emplace_back(std::move(band));
    }
    return result;
  }

  /// Not where all that they could be off by is forgiven, or lost in the half type that an oracle serves.
  [[nodiscard]] bool looks_at_small_entries() const {
    return glances_.forgiven() == 0 &&
           (tuning_.goal < model::oracle_goal.half || subject_.size() <= model::dear_case);
  }

  const std::vector<Elements>& bands_of_whole() {
    if (!bands_of_whole_)
      bands_of_whole_ = looks_at_small_entries() ? small_bands(whole_) : std::vector<Elements>();
    return *bands_of_whole_;
  }

  [[nodiscard]] bool is_large() const { return subject_.size() > model::large_case; }

  [[nodiscard]] bool is_a_forgiven_entry(const Probe& glance) const {
    return glance.elements.size() == 1 && glance.gap <= model::forgiven_in_an_entry * tuning_.forgiven *
                                                            yardstick_.largest_unscaled *
                                                            std::abs(glance.direction[0].step(0, x_.data()));
  }

  /// An approximate gradient is a little off in every entry, so glances are halved until each is within what
  /// is forgiven. False if that leaves a mismatch which so many small errors do not explain.
  bool settles_forgivingly(Probe root) {
    std::vector<Probe> open{std::move(root)};
    const auto mismatch = [](const Probe& p) {
      return p.gap / std::sqrt(static_cast<double>(p.elements.size()));
    };
    Index glances = std::min(model::forgiving_glances, 2 * splits_left_ * model::closer_looks);
    for (int hearings = model::forgiving_hearings; !open.empty() && !finding_ && glances > 0;) {
      std::ranges::iter_swap(std::ranges::max_element(open, {}, mismatch), open.end() - 1);
      const Probe probe = std::move(open.back());
      open.pop_back();
      if (!probe.mismatches() || is_a_forgiven_entry(probe)) {
        if (!glances_.is_forgiven(probe.bound) && !is_good_enough(probe)) return false;
      } else if (probe.elements.size() > 1) {
        for (const Elements& half : probe.elements.halves()) open.push_back(prober_.glance(half));
        glances -= 2;
      } else {
        if (hearings-- == 0) return false;
        hear(probe.elements[0], probe.mismatched_under);
      }
    }
    for (const Probe& probe : open) {
      if (!finding_ && !(mismatch(probe) <= model::random_sum_margin * tuning_.forgiven * yardstick_.largest))
        return false;
      accept(std::max(probe.gap, probe.bound) / model::bounds_to_report);
    }
    has_only_small_errors_ = true;
    return true;
  }

  void examine(Elements elements, bool is_whole) {
    std::optional<Probe> glanced;  // A plain mismatch.
    if (subject_.precision() == DType::float64) {
      Probe probe = glances_.look_at(elements, is_whole);
      if (glances_.settles(probe, is_whole) || (is_whole && is_only_compared(probe))) return;
      open_if_mismatched(probe);
      if (context_.gives_way && context_.gives_way()) throw GaveWay();
      if (glances_.forgiven() > 0 ? probe.moved && settles_forgivingly(probe)
                                  : glances_.settles_coarsely(probe, is_whole))
        return;
      if (probe.mismatches() && probe.gap > tuning_.fine_enough * probe.claim_size) glanced = probe;
      if (is_whole) elements = glances_.crossing_a_kink(probe, context_.random);
      if (elements.size() == 0) return;
      if (elements.size() < probe.elements.size()) {
        glanced.reset();
      } else if (probe.mismatches() && is_large() && std::isfinite(probe.bound)) {
        // A ladder over a large case is dear, and one plainly wrong entry needs none.
        hear(prober_.descend(elements, probe.mismatched_under), probe.mismatched_under);
        if (finding_) return;
        probe = prober_.glance(elements = unsettled(elements));
        if (glances_.settles(probe, is_whole)) return;
      }
    }
    if (is_whole) elements = without_kinks(elements);
    if (finding_ || elements.size() == 0) return;
    if (is_whole && glanced && !is_large() && convicts_quickly(elements)) return;
    Probe probe = prober_.climb(elements);
    // Steps have few random bits, so two wrong entries can cancel by chance; hardly twice.
    if (!probe.mismatches() && is_whole && !is_large()) probe = prober_.climb(elements);
    // In (1 - cos a) / a the shortest steps stay on one stair of the numerator, and see a slope that is not
    // there.
    if (is_whole && glanced && glanced->elements == elements && !probe.mismatches() && !probe.on_a_stair &&
        model::plain_mismatch * probe.bound < glanced->gap && prober_.is_beyond_curvature(*glanced)) {
      context_.result.add_doubt(fmt::format(
          "the gradient of {} fits the very shortest steps, but not the change of the outputs over longer "
          "ones; the op may lose digits by cancellation here, so check it at other inputs",
          name()));
    }
    refine(std::move(probe), is_whole);
  }

  /// A mask of floats has no gradient. The outputs jump as its zeros move, and are flat on either side.
  bool is_only_compared(const Probe& glance) {
    if (!claim_.is_zero() || !glance.moved || subject_.size() <= model::dear_case) return false;
    for (const double side : {1, -1}) {
      const Tensors ends = subject_.forward(
          {point_along(subject_, glance.direction, side * tuning_.glance_step),
           point_along(subject_, glance.direction, side * model::coarsest_step / model::rung_ratio)});
      if (!identical(ends[0], ends[1]) || !magnitudes_of(ends[0].floats()).all_finite) return false;
    }
    context_.result.add_note(fmt::format("the outputs only jump with {}, so its gradient is 0", name()));
    accept(glance.unseen);
    return has_only_jumps_ = true;
  }

  void open_if_mismatched(const Probe& probe) const {
    if (probe.mismatches()) subject_.session().has_open_mismatch = true;
  }

  /// Most faults are plain enough for glances to lead to them. Anything short of a conviction is forgotten.
  bool convicts_quickly(const Elements& elements) {
    const Tensor& weights = context_.base.weights;
    const Index element = prober_.descend(elements, weights);
    if (!standings_.contains(element))
      finding_ = judge(context_.differencer, context_.base, {{place_, element}}, weights, Standing::unknown,
                       context_.random.bits())
                     .finding;
    return finding_.has_value();
  }

  Elements without_kinks(const Elements& elements) {
    const KinkReport& joint = context_.kink_report();
    // Where another input makes the outputs jump, as a label does, nearby gradients say nothing of this
    // one's.
    const KinkReport own = joint.jumps && subject_.places() > 1
                               ? examine_input(subject_, context_.base, place_, context_.random.bits())
                               : KinkReport();
    const KinkReport& report = joint.jumps && subject_.places() > 1 ? own : joint;
    std::vector<Index> open;
    std::set<Index> kinked;
    for (const Survey::Sum& entry : report.survey.entries) {
      const Term& term = entry.terms[0];
      if (term.tensor != place_ || settled_.contains(term.index) || !std::isfinite(claim_.at(term.index)) ||
          !std::isfinite(x_[term.index]))
        continue;
      const Standing standing = standings_[term.index] = entry.range.locate(claim_.at(term.index));
      kinked.insert(term.index);
      if (standing == Standing::inside && report.verified_to) {
        settled_.insert(term.index);
        context_.kinks_cleared +=
            static_cast<Index>(entry.range.high - entry.range.low > 2 * entry.range.tolerance);
        accept(*report.verified_to);
      } else {
        open.push_back(term.index);
      }
    }
    // Those that no nearby gradient accounts for come first.
    std::stable_partition(open.begin(), open.end(),
                          [&](Index i) { return standings_[i] == Standing::outside; });
    for (std::size_t k = 0; k < std::min<std::size_t>(open.size(), model::kink_hearings) && !finding_; ++k) {
      if (standings_[open[k]] == Standing::outside) hear(open[k], {});
    }
    const Elements left = unsettled(Elements(open));
    if (!finding_ && left.size() > 0) postponed_ = left;
    return kinked.empty() ? elements : elements.where([&](Index i) { return !kinked.contains(i); });
  }

  [[nodiscard]] bool is_good_enough(const Probe& probe) const {
    if (!probe.mismatches() && glances_.is_forgiven(probe.bound)) return true;
    if (probe.mismatches() || yardstick_.coarseness(probe.bound) > tuning_.fine_enough) return false;
    const bool has_own_scale = probe.claim_size > probe.bound / model::zero_gradient_ratio &&
                               probe.elements.size() <= model::few_entries && probe.elements.size() > 1;
    return !has_own_scale || probe.bound <= tuning_.fine_enough * probe.claim_size;
  }

  /// Bisects, mismatches first and then the loosest probe, until all is verified or the budget is spent.
  void refine(Probe root, bool counts) {
    std::vector<Probe> open{std::move(root)};
    while (!open.empty() && !finding_) {
      const auto next = std::ranges::max_element(open, {}, [](const Probe& p) {
        return std::pair(p.mismatches(), p.mismatches() ? -static_cast<double>(p.elements.size()) : p.bound);
      });
      const Probe probe = std::move(*next);
      open.erase(next);
      open_if_mismatched(probe);
      context_.on_a_stair = context_.on_a_stair || probe.on_a_stair;
      has_moved_ = has_moved_ || probe.moved;
      const bool needs_work = !is_good_enough(probe);
      if (needs_work && probe.elements.size() == 1) {
        hear(probe.elements[0], probe.mismatched_under);
      } else if (needs_work && (splits_left_-- > 0 || (probe.mismatches() && descents_left_ > 0))) {
        split(probe, counts, open);
      } else if (probe.mismatches()) {
        context_.result.add_doubt(
            fmt::format("probes of {} mismatch, but no single entry does beyond its bound; use a smaller "
                        "case, or inputs away from kinks",
                        name()));
      } else {
        accept(counts ? probe.bound : 0);
      }
    }
  }

  void split(const Probe& probe, bool counts, std::vector<Probe>& open) {
    const bool is_plain =
        descents_left_ == model::descents && probe.gap > model::plain_mismatch * probe.bound;
    if (probe.mismatches() &&
        (probe.elements.size() > model::elements_to_descend || splits_left_ < 0 || is_plain) &&
        descents_left_-- > 0) {
      hear(prober_.descend(probe.elements, probe.mismatched_under), probe.mismatched_under);
      if (const Elements rest = unsettled(probe.elements); !finding_ && rest.size() > 0)
        open.push_back(prober_.climb(rest));
      return;
    }
    // Elements of similar size go together, since the largest limits how fine the ladder gets.
    std::vector<Index> sorted(probe.elements.size());
    for (Index k = 0; k < probe.elements.size(); ++k) sorted[k] = probe.elements[k];
    std::stable_sort(sorted.begin(), sorted.end(),
                     [&](Index a, Index b) { return std::abs(x_[a]) < std::abs(x_[b]); });
    const std::array<Elements, 2> halves = Elements(std::move(sorted)).halves();
    std::array<Probe, 2> parts{prober_.climb(halves[0]), prober_.climb(halves[1])};
    const bool at_noise_floor =
        !probe.mismatches() &&
        std::min(parts[0].bound, parts[1].bound) > model::noise_floor_share * probe.bound &&
        is_meaningful(probe.bound);
    for (Probe& part : parts) {
      if (at_noise_floor && !part.mismatches() && is_meaningful(part.bound)) {
        accept(counts ? part.bound : 0);
      } else {
        open.push_back(std::move(part));
      }
    }
  }

  void hear(Index element, const Tensor& suspicious) {
    const auto standing = standings_.find(element);
    Ruling ruling =
        judge(context_.differencer, context_.base, {{place_, element}}, suspicious,
              standing == standings_.end() ? Standing::unknown : standing->second, context_.random.bits());
    if (ruling.finding && standing != standings_.end() && standing->second == Standing::unknown) {
      ruling = {.doubt = fmt::format("{} is one of many tied elements, too many to tell whether its gradient "
                                     "is a valid subgradient; break the ties",
                                     entry_name(subject_, place_, element))};
    }
    if (ruling.finding) {
      finding_ = std::move(ruling.finding);
      return;
    }
    settled_.insert(element);
    context_.result.add_doubt(ruling.doubt);
    context_.kinks_cleared += static_cast<Index>(ruling.at_kink);
    context_.on_a_stair = context_.on_a_stair || ruling.on_a_stair;
    context_.differencer.allow_for(ruling.hidden_noise);
    if (suspicious && !ruling.at_kink && !ruling.on_a_stair && ++acquittals_ >= (is_large() ? 2 : 1))
      prober_.allows_bias = true;
    accept(ruling.bound * scale_of(x_[element]) * model::conviction_margin / model::bounds_to_report);
  }

  void accept(double bound) { glances_.worst_bound = std::max(glances_.worst_bound, bound); }

  /// Whether a bound would show an entry that is missing altogether, and a small error in all of them.
  [[nodiscard]] bool is_meaningful(double bound) const {
    const double root = std::sqrt(static_cast<double>(x_.size()));
    const double coarsest = model::bounds_to_report * tuning_.coarsest;
    if (!yardstick_.resolution(bound).absolute)
      return yardstick_.coarseness(bound) <= std::min(1.0, coarsest * root);
    // Where a zero gradient is claimed for outputs that do move, entries too small to see may add up.
    return yardstick_.coarseness(bound) * (has_moved_ ? root : 1) <= coarsest;
  }

  [[nodiscard]] const std::string& name() const { return subject_.names[subject_.wrt[place_]]; }

  void conclude() {
    if (!finding_ && postponed_) refine(prober_.climb(*postponed_), true);
    Assessment& result = context_.result;
    if (finding_) return result.findings.push_back(std::move(*finding_));
    // No conviction comes below the allowance for bias, however fine the probes were.
    Resolution resolution = yardstick_.resolution(glances_.worst_bound);
    if (!resolution.absolute)
      resolution.value = std::max(
          resolution.value, model::biases_to_report * tuning_.bias * yardstick_.largest / yardstick_.typical);
    resolution.value = std::max(
        resolution.value,
        resolution.absolute ? model::finest_absolute_resolution * tuning_.eps * yardstick_.output_scale : 0);
    if (!resolution.absolute)
      resolution.value = std::max(resolution.value, model::forgiven_in_an_entry * tuning_.forgiven *
                                                        yardstick_.largest / yardstick_.typical);
    if (has_only_small_errors_) resolution.value = std::min(resolution.value, 1.0);
    result.limit_resolution(resolution);
    if (!is_meaningful(glances_.worst_bound) && !glances_.is_forgiven(glances_.worst_bound) &&
        !has_only_small_errors_) {
      result.add_doubt(
          fmt::format("differences resolve the gradient of {} only to {:.1e} of {}, because of "
                      "rounding noise, kinks or large outputs; "
                      "use a wider dtype, a smaller case or inputs of moderate size",
                      name(), yardstick_.coarseness(glances_.worst_bound),
                      resolution.absolute ? "the outputs' size" : "its size"));
    }
  }

  Context& context_;
  const Subject& subject_;
  const Tuning& tuning_;
  int place_;
  std::span<const double> x_;
  Elements whole_;
  bool is_finite_;
  const Claim& claim_;
  Prober prober_;
  const Yardstick& yardstick_;
  Glances glances_;
  Index splits_left_;
  int descents_left_ = model::descents;
  int acquittals_ = 0;
  bool has_moved_ = false;
  bool has_only_jumps_ = false;
  bool has_only_small_errors_ = false;

  std::set<Index> settled_;
  std::map<Index, Standing> standings_;
  std::optional<Elements> postponed_;  ///< Kinks that need a hearing each; a smooth fault is sought first.
  std::optional<std::vector<Elements>> bands_of_whole_;
  std::optional<Finding> finding_;
};

/// In a large case the outputs' rounding sets the bound on a band of small entries, so one glance for the
/// bands of all inputs is as fine as one for each. Empty where that is not so.
Direction along_all_bands(const Subject& subject, std::deque<InputSearch>& searches) {
  Direction direction;
  if (subject.precision() != DType::float64 || subject.size() <= model::large_case || searches.size() < 2)
    return direction;
  for (InputSearch& search : searches) {
    if (std::optional<Move> band = search.lone_band()) direction.push_back(std::move(*band));
  }
  return direction.size() < 2 ? Direction() : direction;
}

void glance_ahead(Context& context, std::deque<InputSearch>& searches) {
  const Direction all_bands = along_all_bands(context.differencer.subject, searches);
  if (context.foresight.pays()) {
    std::vector<Direction> likely(all_bands.empty() ? 0 : 1, all_bands);
    for (InputSearch& search : searches)
      std::ranges::move(search.likely_glances(all_bands), std::back_inserter(likely));
    context.foresight.expect(likely);
  }
  if (all_bands.empty()) return;
  const Probe probe = searches.front().prober().glance_along(all_bands);
  const double from_sizes = context.differencer.tuning.glance_bias * (probe.claim_size + probe.slope_size);
  if (probe.mismatches() || !probe.moved || 2 * from_sizes > probe.bound) return;
  for (const Move& move : all_bands) context.bands_cleared.insert(move.place);
}

/// True if it has found enough. The inputs that are left then go into the last finding.
bool ends_with_findings(Context& context, const std::vector<int>& left) {
  const Subject& subject = context.differencer.subject;
  std::vector<Finding>& findings = context.result.findings;
  const bool has_layers = is_model(context.differencer) || subject.wrt.size() > model::inputs_of_an_op;
  if (!has_layers || std::ssize(findings) * subject.size() < model::elements_of_findings) return false;
  for (const int place : left) {
    if (!context.joint_bounds.contains(place))
      findings.back().unexamined.push_back(subject.names[subject.wrt[place]]);
  }
  return true;
}

/// Takes the inputs that it has searched out of `places`.
void search_suspects(Context& context, GroupSearch& groups, std::vector<int>& places) {
  while (const std::optional<Term> suspect = groups.next_suspect()) {
    InputSearch(context, suspect->tensor).run_from(suspect->index);
    context.differencer.subject.session().has_open_mismatch = false;
    std::erase(places, suspect->tensor);
    context.joint_bounds = groups.bounds;
    if (ends_with_findings(context, places)) return places.clear();
  }
  context.joint_bounds = groups.bounds;
}

void clear_small_entries(Context& context, const GroupSearch& groups, std::deque<InputSearch>& searches) {
  Direction direction;
  for (InputSearch& search : searches) {
    if (std::optional<Move> move = search.small_entries()) direction.push_back(std::move(*move));
  }
  if (!groups.clears(direction)) return;
  for (const Move& move : direction) context.bands_cleared.insert(move.place);
}

void search_inputs(Context& context, const std::vector<Term>& skipped, std::uint64_t seed) {
  const Subject& subject = context.differencer.subject;
  std::vector<int> places(subject.places());
  std::iota(places.begin(), places.end(), 0);
  std::erase_if(places, [&](int place) { return subject.input(place).size() == 0; });
  // Zero gradients last: by then the others have shown whether small steps get through the op.
  std::stable_partition(places.begin(), places.end(),
                        [&](int place) { return !context.base.claims[place].is_zero(); });
  std::optional<GroupSearch> groups;
  if (skipped.empty() && is_model(context.differencer)) {
    search_suspects(context, groups.emplace(context.differencer, context.base, context.mean_weight, seed),
                    places);
  } else if (skipped.empty()) {
    context.joint_bounds = probe_jointly(context.differencer, context.base, seed);
  }
  std::deque<InputSearch> searches;
  for (const int place : places) searches.emplace_back(context, place);
  if (groups) clear_small_entries(context, *groups, searches);
  if (skipped.empty() && !groups) glance_ahead(context, searches);
  for (; !searches.empty(); searches.pop_front()) {
    searches.front().run(skipped);
    subject.session().has_open_mismatch = false;
    std::erase(places, searches.front().place());
    if (ends_with_findings(context, places)) return;
  }
}

}  // namespace

Assessment verify_by_differences(Differencer& differencer, const Trial& base,
                                 const std::vector<Term>& skipped, std::uint64_t seed,
                                 const std::function<bool()>& gives_way) {
  Context context{differencer, base, Random(seed), magnitudes_of(base.weights.floats()).mean, {}, gives_way};
  try {
    search_inputs(context, skipped, ~seed);
  } catch (const GaveWay&) {
    return {};
  } catch (const CutShort& mishap) {
    context.result.absorb(assess(mishap));  // What the other inputs have shown stands.
  }
  if (context.on_a_stair && context.result.passed())
    context.result.add_note("some outputs are flat here and move in steps nearby, so their slope is 0");
  if (context.result.findings.empty() && context.tie_finding)
    context.result.findings.push_back(std::move(*context.tie_finding));
  if (context.kinks_cleared > 0) {
    context.result.add_note(fmt::format(
        "{} elements are at a kink or tie, where any valid subgradient passes", context.kinks_cleared));
  }
  return std::move(context.result);
}

}  // namespace gradcheck
