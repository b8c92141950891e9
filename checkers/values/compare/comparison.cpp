#include "checkers/values/compare/comparison.h"

#include "checkers/function/fills.h"
#include "checkers/function/wrong_values.h"
#include "checkers/values/compare/accuracy.h"
#include "checkers/values/compare/by_probes.h"
#include "checkers/values/compare/kernel_causes.h"
#include "checkers/values/compare/numbers.h"
#include "checkers/values/compare/odd_outputs.h"
#include "checkers/values/compare/on_kinks.h"
#include "checkers/values/compare/ruling.h"

namespace gradcheck {
namespace {

void doubt_huge_entries(Assessment& result, const Subject& tested, int place, const Field& field) {
  for (Index i = 0; i < field.size(); ++i) {
    if (field.fits(i)) continue;
    return result.add_doubt(fmt::format(
        "the true gradient at {} is {} or does not fit in {}; move the input away from that point",
        entry_name(tested, place, field.rows.entry(i)),
        std::isnan(field.truth.floats()[i]) ? "undefined" : "infinite", name_of(tested.precision())));
  }
}

bool has_excess(const Field& field) { return find_excess(field).has_value(); }

}  // namespace

void say_when(Assessment& found, const TellingTrial& trial) {
  if (trial.kind.empty()) return;
  found = {.findings = std::move(found.findings)};
  for (Finding& finding : found.findings) {
    finding.add_advice(fmt::format("it shows when {}", trial.kind));
    finding.way = trial.way;
  }
}

Comparison::Comparison(const Subject& tested, Oracle& oracle, bool explains, std::uint64_t seed)
    : tested_(tested), oracle_(oracle), exact_(oracle.twin_of(tested)), explains_(explains), seed_(seed) {
  // Beside fills, any gradient would count as zero.
  if (const std::optional<Subject> rest = without_fills(exact_)) exact_.y_sizes.mean = rest->y_sizes.mean;
}

Tensors Comparison::plain_results(const Tensor& weights) {
  try {
    const std::optional<Subject> plain = oracle_.plain_twin_of(tested_);
    if (!plain || compare_shapes(*plain, tested_.outputs)) return {};
    return dense(weights ? plain->gradient(weights) : float_outputs_of(*plain, plain->y));
  } catch (const CallFailed&) {
    return {};
  }
}

std::vector<Rows> Comparison::open_rows(const Results& results, Assessment& cleared) const {
  const bool of_outputs = !results.weights;
  const Basis rough = basis(DType::float64, of_outputs);
  const std::vector<double> natural = natural_sizes(exact_, results.weights, oracle_.kin);
  const double weight = of_outputs ? 1 : magnitudes_of(results.weights.floats()).mean;
  std::vector<Rows> rows(results.got.size());
  for (int k = 0; k < std::ssize(rows) && oracle_.kin != Kin::named; ++k) {
    if (!of_outputs) rows[k] = Rows::none();
    const Field::Setting setting{rough, natural[k], weight};
    // In a half type, a fault can stay below every entry's bound and show only in many together.
    std::optional<Resolution> close =
        tested_.precision() <= DType::float32 || of_outputs
            ? Field::closeness(tested_, results.got[k], results.truth[k], setting)
            : std::nullopt;
    if (!close && !of_outputs && results.got[k].size() > 0) {
      rows[k] = Rows::used_by(tested_.input(k).shape(), results.got[k], results.truth[k]);
      if (tested_.precision() > DType::float32) {
        const Field field(tested_, rows[k].of(results.got[k]), rows[k].of(results.truth[k]), {}, setting);
        close = resolution_if_plainly_right(field);
      }
    }
    if (!close) continue;
    rows[k] = Rows::none();
    cleared.limit_resolution(*close);
  }
  return rows;
}

std::vector<Field> Comparison::open_fields(Results& results, std::optional<Centre>& centre,
                                           Assessment& cleared) {
  const Tensor& weights = results.weights;
  const Claims unguided = results.truth;
  std::vector<Rows> rows = open_rows(results, cleared);
  if (std::ranges::all_of(rows, &Rows::are_none)) return {};
  is_close = false;
  if (oracle_.kin == Kin::own && (guided_ = oracle_.guided_twin_of(tested_))) {
    tested_.rounding.precision = less_precise(tested_.precision(), oracle_.narrowest_in_op());
    if (Claims truth = results_at(*guided_, {}, weights); !truth.empty()) results.truth = std::move(truth);
    rows = open_rows(results, cleared = {});
    if (std::ranges::all_of(rows, &Rows::are_none)) return {};
  }
  plain_ = plain_results(weights);
  centre.emplace(exact_, basis(oracle_.arithmetic(), !weights), weights, rows, unguided);
  centre->claimed = centre->rows_of(results.got);
  const double weight = weights ? magnitudes_of(weights.floats()).mean : 1;
  std::vector<Field> fields;
  for (const bool is_full : {false, true}) {
    fields.clear();
    std::vector<Noise> noises = sample_oracle(*centre, tested_, is_full, random_bits(seed_, is_full ? 1 : 0));
    for (std::size_t k = 0; k < rows.size(); ++k) {
      const double plain_error = plain_.empty() ? 0 : error_size(plain_[k], centre->values[k]);
      fields
          .emplace_back(tested_, centre->claimed[k], rows[k].of(results.truth[k]), std::move(noises[k]),
                        Field::Setting{centre->basis, centre->natural_sizes[k], weight,
                                       std::isfinite(plain_error) ? plain_error : 0})
          .rows = rows[k];
    }
    if (is_full || std::ranges::none_of(fields, has_excess)) break;
    exact_.session().has_open_mismatch = true;
  }
  return fields;
}

Assessment Comparison::outputs() {
  std::optional<Finding> finding = compare_shapes(tested_, exact_.outputs);
  if (finding && oracle_.kin == Kin::named) finding->add_advice(oracle_.title + " says so");
  if (!finding) finding = compare_integers(tested_, exact_, basis(DType::float64, true), seed_);
  if (!finding) finding = compare_huge_outputs(tested_, exact_);
  Assessment result;
  if (!finding) {
    Results results{{}, float_outputs_of(tested_, tested_.y), float_outputs_of(exact_, exact_.y)};
    std::optional<Centre> centre;
    Assessment cleared;
    std::vector<Field> fields = open_fields(results, centre, cleared);
    std::optional<Reruns> reruns;
    if (centre) reruns.emplace(tested_, guided_ ? *guided_ : exact_, *centre, seed_);
    for (std::size_t k = 0; k < fields.size() && !finding; ++k) {
      const std::optional<Excess> excess = reruns->standing_excess(fields[k], k);
      if (!excess) continue;
      if (const std::string doubt = doubt_of_a_long_sum(tested_, fields[k], *excess); !doubt.empty()) {
        result.add_doubt(doubt);
        continue;
      }
      finding = wrong_output_field(tested_, tested_.float_outputs()[k], fields[k], *excess);
      explain(*finding, fields[k], *excess, -1);
    }
  }
  if (finding) finding->source = oracle_.title;
  result.absorb(Assessment::of(std::move(finding)));
  return result;
}

Assessment Comparison::gradients(const Trial& trial, const Claims& truth, bool is_main) {
  Results results{trial.weights, trial.claims, truth};
  std::optional<Centre> centre;
  Assessment result;
  std::vector<Field> fields = open_fields(results, centre, result);
  if (fields.empty()) return result;
  Reruns reruns(tested_, guided_ ? *guided_ : exact_, *centre, seed_);
  result.absorb(judge_kinks(tested_, *centre, trial, results.truth, fields, seed_));
  for (int place = 0; place < tested_.places(); ++place) {
    Field& field = fields[place];
    const auto is_about_it = [&](const Finding& finding) { return tested_.place_of(finding.input) == place; };
    if (field.size() == 0 || std::ranges::any_of(result.findings, is_about_it)) continue;
    doubt_huge_entries(result, tested_, place, field);
    std::string doubt;
    const std::optional<Excess> excess =
        hear_excess(field, reruns, tested_, exact_, place, trial.weights, doubt);
    if (excess) doubt = doubt_of_a_long_sum(tested_, field, *excess);
    result.add_doubt(doubt);
    if (excess && doubt.empty()) {
      result.findings.push_back(wrong_gradient_field(tested_, place, trial.weights, field, *excess));
      explain(result.findings.back(), field, *excess, place);
    } else if (is_main) {
      result.absorb(oracle_.kin == Kin::named ? resolution_of(tested_, place, field)
                                              : agreement_of(tested_, place, field, reruns));
    }
  }
  for (Finding& finding : result.findings) finding.source = oracle_.title;
  if (is_main && oracle_.kin == Kin::named)
    accuracy_notes = describe_accuracy(tested_, fields, plain_, oracle_.name);
  return result;
}

Assessment Comparison::by_probes(const std::vector<TellingTrial>& trials) {
  const Basis probing{oracle_.kin, oracle_.arithmetic(), false, true};
  std::vector<std::vector<Noise>> noises;
  noises.reserve(trials.size());
  for (const Trial& trial : trials) {
    noises.push_back(sample_claims(
        {tested_, probing, trial.weights, std::vector<Rows>(trial.claims.size()), trial.claims}, seed_));
  }
  Assessment result;
  std::vector<Field> first_fields;
  for (int place = 0; place < tested_.places(); ++place) {
    if (tested_.input(place).size() == 0) continue;
    ProbedGradient probed =
        probe_gradient(tested_, exact_, probing, place, trials, noises, random_bits(seed_, place));
    met_kinks = met_kinks || probed.has_kinks;
    Assessment found;
    for (std::size_t k = 0; k < trials.size() && found.findings.empty(); ++k) {
      const std::optional<Excess> excess = find_excess(probed.fields[k]);
      if (!excess) continue;
      found.findings = {wrong_gradient_field(tested_, place, trials[k].weights, probed.fields[k], *excess)};
      found.findings[0].source = "differences of " + oracle_.title;
      explain(found.findings[0], probed.fields[k], *excess, place);
      say_when(found, trials[k]);
    }
    if (found.findings.empty()) {
      found = resolution_of(tested_, place, probed.fields[0], probed.unseen);
      if (probed.has_lead) {
        found.doubt = fmt::format(
            "probes of {} differ from {}, but no single entry does beyond its bound; use a smaller "
            "case, or give it a backward pass",
            tested_.names[tested_.wrt[place]], oracle_.title);
      }
      first_fields.push_back(std::move(probed.fields[0]));
    }
    result.absorb(std::move(found));
  }
  if (oracle_.kin == Kin::named) accuracy_notes = describe_accuracy(tested_, first_fields, {}, oracle_.name);
  return result;
}

void Comparison::explain(Finding& finding, const Field& field, const Excess& excess, int place) const {
  if (!explains_ || !field.rows.are_all()) return;
  const Tensor weights = place < 0 ? Tensor() : finding.witness->weights;
  // After a mishap, the finding stands without a cause.
  attempt([&] {
    // The catalogue's ops are small, and differences name more of their mistakes.
    if (oracle_.kin != Kin::catalogue) blame_tail(finding, field, excess);
    if (oracle_.kin != Kin::catalogue || !excess.is_about_sizes()) blame_factor(finding, field);
    if (weights && oracle_.kin == Kin::named && !field.basis.is_probed)
      blame_missing_tail(finding, field, exact_, place, weights);
    if (weights) blame_narrow_sum(finding, field, tested_, place, weights);
    return Assessment();
  });
}

}  // namespace gradcheck
