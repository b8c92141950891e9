#include "checkers/diagnosis/places.h"

#include <cmath>
#include <numeric>

#include "checkers/diagnosis/experiments.h"

namespace gradcheck {
namespace {

using SuspectKind = Suspect::Kind;
constexpr std::size_t every_step = 99;

/// How closely the slopes of a defect must agree. A harmless cut has none at all, but a right op shows some
/// at its kinks, and a model has thousands of ops.
double agreement_for(SuspectKind kind) {
  return kind == SuspectKind::cut ? 0.1 : (kind == SuspectKind::op ? 1e-3 : 1e-2);
}

/// A defect below this share of its flow would not have failed the check.
double least_share_in(DType dtype) {
  return dtype == DType::float64 ? 1e-6 : (dtype == DType::float32 ? 1e-4 : 1e-2);
}

struct Culprit {
  Suspect suspect;
  double defect = 0;  ///< Its part of the true slope less the claimed one.
  double share = 0;
};

/// A gradient that one line scales up and another down is right. So is a solver under `no_grad` whose
/// gradient is attached afterwards.
void drop_those_that_cancel(std::vector<Culprit>& culprits, double allowed) {
  constexpr std::size_t most = 10;
  if (culprits.size() > most) return;
  const unsigned all = (1U << culprits.size()) - 1;
  unsigned dropped = 0;
  for (unsigned subset = 1; subset < all; ++subset) {
    double sum = 0;
    double least = HUGE_VAL;
    for (std::size_t k = 0; k < culprits.size(); ++k) {
      if ((subset >> k & 1) == 0) continue;
      sum += culprits[k].defect;
      least = std::min(least, std::abs(culprits[k].defect));
    }
    // Among many subsets, one comes near to zero by chance.
    const double bound = least * (std::popcount(subset) == 2 ? allowed : allowed / 100);
    if ((subset & dropped) == 0 && (subset | dropped) != all && std::abs(sum) < bound) dropped |= subset;
  }
  std::vector<Culprit> kept;
  for (std::size_t k = 0; k < culprits.size(); ++k) {
    if ((dropped >> k & 1) == 0) kept.push_back(culprits[k]);
  }
  culprits = std::move(kept);
}

void add_places(Finding& finding, const std::vector<Place>& places) {
  const auto is_known = [&](const Place& known) { return known.is_same_line(places[0]); };
  if (!places.empty() && std::ranges::none_of(finding.places, is_known))
    finding.places.insert(finding.places.end(), places.begin(), places.end());
}

/// For the findings of one call.
class PlaceSearch {
 public:
  PlaceSearch(const Case& failed, std::vector<Finding*> findings, Target& target, const CheckOptions& options)
      : case_(failed),
        findings_(std::move(findings)),
        call_(findings_[0]->witness->request),
        seed_(failed.probe_seed(options.seed)),
        lab_(target, options, failed, call_) {}

  void run() {
    const BackwardPass first = replay();
    // A surrogate's gradient is no derivative, and a second order is not what the flows are of.
    if (!has_thrown_ && case_.surrogate_op.empty() && call_.mode == Mode::pullback) weigh();
    if (first.alone && *first.alone < std::ssize(first.suspects) && !call_.manner.transform)
      blame_by_elimination(first.suspects[*first.alone]);
    if (unplaced().empty()) return;
    const std::string stretch = has_thrown_ || call_.mode != Mode::pullback ? "" : smallest_stretch();
    for (Finding* finding : unplaced())
      finding->unplaced =
          "no line could be confirmed; " +
          (stretch.empty() ? "the smallest part known to fail is all of " + case_.op_label() : stretch);
  }

 private:
  [[nodiscard]] std::vector<Finding*> unplaced() const {
    std::vector<Finding*> left = findings_;
    std::erase_if(left, [](const Finding* finding) { return !finding->places.empty(); });
    return left;
  }

  void aim_at(const std::vector<Finding*>& findings, bool with_unexamined = false) {
    std::vector<int> inputs;
    for (const int input : call_.wrt) {
      const auto is_spoiled = [&](const Finding* finding) {
        const std::string& name = case_.input_names[input];
        return finding->input == name ||
               (with_unexamined && std::ranges::count(finding->unexamined, name) > 0);
      };
      if (std::ranges::any_of(findings, is_spoiled)) inputs.push_back(input);
    }
    lab_.aim_at_random(inputs.empty() ? call_.wrt : inputs, seed_);
  }

  /// The failed call itself, for what needs no slope: an exception, a NaN, a write.
  BackwardPass replay() {
    lab_.call_as(call_);
    aim_at(findings_, true);
    BackwardPass pass = lab_.differentiate();
    std::vector<double> mended;
    const auto claims = [&] {
      std::vector<double> each;
      for (Finding* finding : findings_) {
        aim_at({finding});
        each.push_back(lab_.claim());
      }
      return each;
    };
    for (const Suspect& suspect : pass.suspects) {
      has_thrown_ = has_thrown_ || suspect.kind == SuspectKind::throws;
      for (Finding* finding : findings_) {
        if (suspect.kind == SuspectKind::throws) add_places(*finding, suspect.places);
      }
      if (has_thrown_ || !suspect.is_mended()) continue;
      if (mended.empty()) mended = claims();
      lab_.claim(suspect.number);
      const std::vector<double> spoiled = claims();
      for (std::size_t k = 0; k < findings_.size(); ++k) {
        const bool has_moved =
            std::abs(spoiled[k] - mended[k]) > least_share_in(case_.precision()) * std::abs(mended[k]);
        if (std::isfinite(mended[k]) &&
            (!std::isfinite(spoiled[k]) || (has_moved && suspect.kind != SuspectKind::nan)))
          add_places(*findings_[k], suspect.places);
      }
    }
    return pass;
  }

  void weigh() {
    lab_.widen();
    if (epsilon(lab_.arithmetic()) > epsilon(DType::float32)) return;
    lab_.call_at_random(seed_);
    aim_at(findings_, true);
    const std::vector<Culprit> all = culprits(lab_.differentiate());
    attribute(all);
    follow_witnesses();
    add_those_of_the_unexamined(all);
  }

  /// Another fault may spoil only inputs that were not examined.
  void add_those_of_the_unexamined(const std::vector<Culprit>& all) {
    for (Finding* last : findings_) {
      for (Culprit culprit : last->unexamined.empty() ? std::vector<Culprit>() : all) {
        const auto has_it = [&](const Finding* finding) {
          return std::ranges::any_of(finding->places, [&](const Place& place) {
            return place.is_same_line(culprit.suspect.places[0]);
          });
        };
        culprit.suspect.places[0].what += ", for a gradient that was not examined";
        if (std::ranges::none_of(findings_, has_it)) add_places(*last, culprit.suspect.places);
      }
    }
  }

  void follow_witnesses() {
    // A random direction parts ties, and a random dy may miss what the failed call met.
    constexpr int most_tries = 3;
    int tries = 0;
    for (Finding* finding : findings_) {
      const Witness& witness = *finding->witness;
      if (!finding->places.empty() || witness.terms.empty() || ++tries > most_tries) continue;
      for (const bool is_wide : {true, false}) {
        if (!finding->places.empty()) break;
        is_wide ? lab_.widen() : lab_.use_own_dtypes();
        lab_.call_as(witness.request);
        lab_.aim_along(witness.terms, witness.request.wrt);
        const BackwardPass pass = lab_.differentiate();
        lab_.widen();
        const std::vector<Culprit> found = is_wide ? culprits(pass) : culprit_as_called(pass);
        for (const Culprit& culprit : found) add_places(*finding, culprit.suspect.places);
        if (found.size() != 1) continue;
        for (Finding* other : tries == most_tries ? unplaced() : std::vector<Finding*>())
          add_places(*other, found[0].suspect.places);
      }
    }
  }

  /// With every cut held, so that each op answers for itself alone.
  Values flows(std::size_t count) {
    std::vector<int> all(cuts_.size());
    std::iota(all.begin(), all.end(), 0);
    return lab_.values(count, all, true);
  }

  static Balance against(Balance objective, double claim) {
    for (const double step : balance_steps(objective.arithmetic)) objective.claim.push_back(claim * step);
    objective.claim.resize(objective.truth.size());
    return objective;
  }

  /// With the other cuts free: the shift of a softmax is harmless only while its sum moves too.
  Balance effect_of(const Suspect& cut, Balance free, std::size_t count) {
    free.claim = lab_.values(count, {cut.number}, false).objective.truth;
    free.truth.resize(free.claim.size());
    return free;
  }

  static std::vector<Culprit> unbalanced(const BackwardPass& pass, const Values& held) {
    std::vector<Culprit> found;
    for (const Suspect& suspect : pass.suspects) {
      const auto flow = held.flows.find(suspect.number);
      if (flow == held.flows.end()) continue;
      if (const std::optional<double> defect = flow->second.defect(agreement_for(suspect.kind)))
        found.push_back({suspect, *defect, std::abs(*defect) / flow->second.flow()});
    }
    return found;
  }

  std::vector<Culprit> culprits(const BackwardPass& pass) {
    cuts_ = lab_.cuts();
    const Values held = flows(every_step);
    returns_ = held.returns;
    std::vector<Culprit> found = unbalanced(pass, held);
    const Balance rest = against(held.objective, pass.claim);
    double unexplained = rest.glimpse(3);
    for (const Culprit& culprit : found) unexplained -= culprit.defect;

    const Balance free = cuts_.empty() ? held.objective : lab_.values(every_step, {}, false).objective;
    for (const Suspect& cut : cuts_) {
      if (const Balance glance = effect_of(cut, free, 4); glance.glimpse(3) == 0) continue;
      const Balance effect = effect_of(cut, free, every_step);
      const std::optional<double> defect = effect.defect(agreement_for(cut.kind));
      if (defect) found.push_back({cut, *defect, std::abs(*defect) / effect.flow()});
    }
    std::erase_if(found, [](const Culprit& culprit) { return culprit.suspect.places.empty(); });
    std::ranges::sort(found, std::greater<>(),
                      [](const Culprit& culprit) { return std::abs(culprit.defect); });
    if (found.empty()) return found;

    const Culprit largest = found[0];
    const double whole = against(free, pass.claim).glimpse(3);
    const double forgiven = std::max(case_.tolerance, model::accuracy_margin * case_.accuracy);
    const double least = std::max(least_share_in(case_.precision()), 3 * forgiven);
    std::erase_if(found, [&](const Culprit& culprit) {
      return culprit.share < least || std::abs(culprit.defect) < 1e-6 * std::abs(largest.defect);
    });
    if (found.empty() && std::abs(largest.defect - whole) < std::abs(whole) / 2) found = {largest};
    drop_those_that_cancel(found, std::max(3e-3, forgiven));
    drop_cuts_into_rules(found);
    is_explained_ = std::abs(unexplained) < 1e-2 * std::abs(largest.defect);
    // Parts that are wrong, in a whole that is right, are not what has failed.
    if (std::abs(whole) < 3e-3 * std::abs(largest.defect) && found.size() == 2 &&
        std::abs(found[0].defect + found[1].defect) < 3e-3 * std::abs(largest.defect))
      found.clear();
    return found;
  }

  /// A value that is cut off and handed to a custom gradient is that rule's to differentiate.
  void drop_cuts_into_rules(std::vector<Culprit>& found) {
    const std::vector<Culprit> all = found;
    const auto is_rule = [](const Culprit& culprit) { return culprit.suspect.kind == SuspectKind::rule; };
    if (std::ranges::none_of(all, is_rule)) return;
    std::erase_if(found, [&](const Culprit& cut) {
      if (cut.suspect.kind != SuspectKind::cut) return false;
      std::vector<int> others;
      for (const Suspect& other : cuts_) {
        if (other.number != cut.suspect.number) others.push_back(other.number);
      }
      const Values moved = lab_.values(2, others, true);  // It leaves out an op whose constants move.
      return std::ranges::any_of(all, [&](const Culprit& rule) {
        return is_rule(rule) && !moved.flows.contains(rule.suspect.number);
      });
    });
  }

  /// The backward pass was the failed one, in its dtype and manner. Its rounding and its kinks leave every op
  /// a little off balance, so only code of the user's that explains the whole mismatch counts.
  std::vector<Culprit> culprit_as_called(const BackwardPass& pass) {
    cuts_ = lab_.cuts();
    const Values held = flows(every_step);
    const double whole = against(held.objective, pass.claim).glimpse(3);
    for (const Culprit& culprit : unbalanced(pass, held)) {
      if (culprit.suspect.kind != SuspectKind::op && culprit.share > 8 * epsilon(case_.precision()) &&
          std::abs(culprit.defect - whole) < std::abs(whole) / 4)
        return {culprit};
    }
    return {};
  }

  /// Gives each finding the culprits that its own input meets, as far as that is worth the calls.
  void attribute(const std::vector<Culprit>& found) {
    constexpr Index most_elements = 30'000'000;
    const bool is_plain = found.size() == 1 && is_explained_ && unplaced().size() == findings_.size();
    const bool has_examined_all =
        std::ranges::all_of(findings_, [](const Finding* f) { return f->unexamined.empty(); });
    Index left = has_examined_all && (is_plain || findings_.size() == 1)
                     ? 0
                     : std::clamp<Index>(most_elements / (case_.element_count() + 1), 4, 64);
    const auto is_cut = [](const Culprit& culprit) { return culprit.suspect.kind == SuspectKind::cut; };
    for (Finding* finding : findings_) {
      std::vector<Culprit> met = found;
      if (!found.empty() && left-- > 0) {
        aim_at({finding});
        const Values held = std::ranges::all_of(found, is_cut) ? Values() : flows(2);
        const Balance free =
            std::ranges::any_of(found, is_cut) ? lab_.values(2, {}, false).objective : Balance();
        for (Culprit& culprit : met) {
          const auto flow = held.flows.find(culprit.suspect.number);
          const Balance own = is_cut(culprit) ? effect_of(culprit.suspect, free, 2)
                                              : (flow == held.flows.end() ? Balance() : flow->second);
          culprit.defect = own.truth.empty() ? 0 : std::abs(own.glimpse());
        }
        std::erase_if(met, [](const Culprit& culprit) { return !(culprit.defect > 0); });
        std::ranges::stable_sort(met, std::greater<>(), &Culprit::defect);
      }
      for (const Culprit& culprit : met) add_places(*finding, culprit.suspect.places);
    }
  }

  /// The whole backward pass is this one op's.
  void blame_by_elimination(Suspect only) {
    if (only.places.empty() || !case_.expect.gradients.empty()) return;
    if (call_.mode == Mode::second_pullback) only.places[0].what += " at second order";
    for (Finding* finding : call_.mode == Mode::pushforward ? std::vector<Finding*>() : unplaced())
      add_places(*finding, only.places);
  }

  std::string smallest_stretch() {
    if (!returns_.empty()) return "a value leaves the graph unseen, and comes back at " + returns_;
    lab_.widen();
    if (!case_.surrogate_op.empty() || epsilon(lab_.arithmetic()) > epsilon(DType::float32)) return "";
    lab_.call_at_random(seed_);
    aim_at(unplaced());
    const BackwardPass pass = lab_.differentiate(true);
    cuts_ = lab_.cuts();
    std::vector<Culprit> found = unbalanced(pass, flows(every_step));
    std::erase_if(found, [&](const Culprit& culprit) {
      return culprit.suspect.kind != SuspectKind::module || culprit.share < least_share_in(case_.precision());
    });
    const auto smallest =
        std::ranges::min_element(found, {}, [](const Culprit& c) { return c.suspect.extent; });
    return smallest == found.end() ? "" : "the smallest module that fails is " + smallest->suspect.name;
  }

  const Case& case_;
  std::vector<Finding*> findings_;
  Request call_;
  std::uint64_t seed_;
  Experiments lab_;
  std::vector<Suspect> cuts_;
  std::string returns_;
  bool has_thrown_ = false;
  bool is_explained_ = false;  ///< The latest culprits add up to the mismatch.
};

bool is_of_a_backward_pass(const Finding& finding) {
  return finding.kind <= FindingKind::non_finite_gradient && finding.witness && finding.is_repeated &&
         finding.witness->request.mode != Mode::values && !finding.witness->request.queries.empty();
}

void search(const Case& given, const std::vector<Finding*>& findings, Target& target,
            const CheckOptions& options) {
  const std::shared_ptr<const Case>& variant = findings[0]->witness->variant;
  Case failed = variant ? *variant : given;
  std::string trouble;
  try {
    if (!adapt_to_target(failed, target.info())) PlaceSearch(failed, findings, target, options).run();
  } catch (const ExperimentFailed& error) {
    trouble = error.reason;
  } catch (const InputError& error) {
    trouble = error.what();
  } catch (const TargetLost& lost) {
    trouble = lost.what();
  } catch (const CallFailed& mishap) {
    trouble = mishap.failure.message;
  } catch (const CutShort&) {
    trouble = "the time ran out, or the worker was lost";
  }
  for (Finding* finding : findings) {
    if (finding->places.empty() && !trouble.empty())
      finding->unplaced = "no line could be confirmed, as the search did not finish: " + trouble;
  }
}

}  // namespace

void find_places(const Case& given, Outcome& failed, Target& target, const CheckOptions& options) {
  std::vector<std::vector<Finding*>> calls;
  for (Finding& finding : failed.findings) {
    if (!target.info().has_places || !target.info().runs_users_op(given) || !is_of_a_backward_pass(finding))
      continue;
    const auto same = std::ranges::find_if(calls, [&](const std::vector<Finding*>& others) {
      const Finding& other = *others[0];
      return other.way == finding.way && other.order == finding.order &&
             other.witness->request.wrt == finding.witness->request.wrt;
    });
    (same == calls.end() ? calls.emplace_back() : *same).push_back(&finding);
  }
  for (const std::vector<Finding*>& findings : calls) search(given, findings, target, options);
  if (given.nodes.size() > 1) find_nodes(given, failed, target, options);
}

}  // namespace gradcheck
