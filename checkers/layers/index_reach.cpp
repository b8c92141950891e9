#include "checkers/layers/index_reach.h"

#include <cmath>
#include <numeric>

#include "ops/values.h"

namespace gradcheck {
namespace {

/// Each valid index must be tried before an entry is out of reach. Fuzzing soon draws a shorter axis.
constexpr Index most_valid_indices = 256;
constexpr Index calls_for_other_floats = 512;
constexpr int most_rounds = 32;

bool are_same(const Answer& a, const Answer& b) {
  return std::ranges::equal(a.outputs, b.outputs, identical);
}

}  // namespace

IndexReach::IndexReach(CaseCheck& check, int input, Index position, Tensors outputs)
    : check_(check),
      case_(check.checked),
      input_(input),
      position_(position),
      bad_(case_.inputs[input].integers()[position]),
      valid_count_(case_.index_rules.at(input).highest_in(case_.inputs[input].dtype()) + 1),
      outputs_(std::move(outputs)) {}

Answer IndexReach::answer_for(Index index, int round, std::optional<Term> output) {
  const auto variant = std::make_shared<Case>(case_);
  variant->inputs[input_] = case_.inputs[input_].copy();
  variant->inputs[input_].writable_integers()[position_] = index;
  Draw draw(random_bits(check_.seed, round));
  for (const int i : round > 0 ? case_.wrt : std::vector<int>()) {
    const InputTraits traits = case_.traits_of(i);
    const auto [low, high] = traits.range.value_or(std::pair(-2.0, 2.0));
    variant->inputs[i] = traits.moved_into_domain(
        generate_values(case_.inputs[i], floats_in("", {.low = low, .high = high}), ValueStyle::plain, draw));
  }
  Request request{.queries = {Query()}};
  for (int k = 0; output && k < std::ssize(outputs_); ++k) {
    request.mode = Mode::pullback;
    request.wrt = case_.wrt;
    Tensor& dy = request.queries[0].dys.emplace_back(
        outputs_[k].is_float() ? Tensor::zeros(outputs_[k].shape(), outputs_[k].dtype()) : Tensor());
    if (k == output->tensor) dy.writable_floats()[output->index] = 1;
  }
  check_.variants.push_back(variant);
  try {
    return std::move(check_.session.run(*variant, request)[0]);
  } catch (const CutShort& mishap) {
    if (mishap.witness) mishap.witness->variant = variant;
    throw;
  }
}

std::vector<Term> IndexReach::outputs_unlike(Index valid) {
  const Answer other = answer_for(valid, 0, {});
  std::vector<Term> unlike;
  for (int k = 0; !other.failure && k < std::ssize(outputs_) && k < std::ssize(other.outputs); ++k) {
    if (!outputs_[k].is_float() || other.outputs[k].shape() != outputs_[k].shape()) return {};
    for (Index i = 0; i < outputs_[k].size(); ++i) {
      if (std::isfinite(outputs_[k].at(i)) && outputs_[k].at(i) != other.outputs[k].at(i))
        unlike.push_back({k, i});
    }
  }
  return unlike.size() <= 3 ? unlike : std::vector{unlike.front(), unlike[unlike.size() / 2], unlike.back()};
}

std::optional<IndexReach::Dependence> IndexReach::find_dependence_beyond(const std::vector<Index>& indices,
                                                                         const std::vector<Term>& outputs) {
  const Index rounds = std::clamp<Index>(calls_for_other_floats / std::ssize(indices), 2, most_rounds);
  for (const Term& output : outputs) {
    const Answer own = answer_for(bad_, 0, output);
    std::vector<Term> entries;
    for (int place = 0; !own.failure && place < std::ssize(own.gradients); ++place) {
      const Tensor slopes = own.gradients[place] ? own.gradients[place].dense() : Tensor::zeros({0});
      // What is left of terms that cancel is no dependence.
      const double floor = std::sqrt(epsilon(case_.precision())) * magnitudes_of(slopes.floats()).largest;
      for (Index i = 0; slopes.shape() == case_.inputs[case_.wrt[place]].shape() && i < slopes.size(); ++i) {
        if (std::isfinite(slopes.at(i)) && std::abs(slopes.at(i)) > floor) entries.push_back({place, i});
      }
    }
    for (Index call = 0; call < rounds * std::ssize(indices) && !entries.empty(); ++call) {
      const auto round = static_cast<int>(call / std::ssize(indices));
      const Answer valid = answer_for(indices[call % indices.size()], round, output);
      if (valid.failure && round == 0) return std::nullopt;
      Tensors slopes;
      for (const Gradient& gradient : valid.gradients)
        slopes.push_back(gradient ? gradient.dense() : Tensor());
      std::erase_if(entries, [&](const Term& entry) {
        const Tensor& slope = entry.tensor < std::ssize(slopes) ? slopes[entry.tensor] : Tensor();
        return slope && entry.index < slope.size() && slope.at(entry.index) != 0;
      });
    }
    if (!entries.empty()) return Dependence{output, entries[0]};
  }
  return std::nullopt;
}

Finding IndexReach::finding_of(const Dependence& dependence, std::string_view remark) const {
  const auto& [output, entry] = dependence;
  const int input = case_.wrt[entry.tensor];
  Request request{.mode = Mode::pullback, .wrt = case_.wrt, .queries = {Query()}};
  for (const Tensor& y : outputs_)
    request.queries[0].dys.push_back(y.is_float() ? Tensor::zeros(y.shape(), y.dtype()) : Tensor());
  request.queries[0].dys[output.tensor].writable_floats()[output.index] = 1;
  Finding finding{
      .kind = FindingKind::accepted_bad_index,
      .output = output.tensor,
      .diagnosis = fmt::format("y{} then depends on {}{}, {}",
                               bracketed(outputs_[output.tensor].shape().coordinates(output.index)),
                               case_.input_names[input],
                               bracketed(case_.inputs[input].shape().coordinates(entry.index)), remark),
      .witness = witness_of(request)};
  finding.witness->terms = {entry};
  return finding;
}

std::optional<Finding> IndexReach::find_neighbour() {
  if (valid_count_ < 1 || valid_count_ > most_valid_indices) return std::nullopt;
  // The likeliest come first: the one that wrapping leads to, and the one that clamping does.
  std::vector<Index> indices(valid_count_);
  std::iota(indices.begin(), indices.end(), 0);
  const Index clamped = std::clamp<Index>(bad_, 0, valid_count_ - 1);
  indices.insert(indices.begin(), {(bad_ % valid_count_ + valid_count_) % valid_count_, clamped});
  const std::optional<Dependence> found = find_dependence_beyond(indices, outputs_unlike(clamped));
  return found ? std::optional(finding_of(*found, "which no valid index in that place reaches"))
               : std::nullopt;
}

std::optional<Finding> IndexReach::find_use_as(Index valid) {
  constexpr int rounds = 8;
  if (valid_count_ < 2) return std::nullopt;
  const Index other = valid > 0 ? valid - 1 : 1;
  for (int round = 0; round < rounds; ++round) {
    const Answer own = answer_for(bad_, round, {});
    if (own.failure || !are_same(own, answer_for(valid, round, {})) ||
        are_same(own, answer_for(other, round, {})))
      return std::nullopt;
  }
  // A valid index may be dropped too, as padding is.
  const std::optional<Dependence> found = find_dependence_beyond({other}, outputs_unlike(other));
  return found ? std::optional(finding_of(
                     *found, fmt::format("as for the index {}, where it should have been dropped", valid)))
               : std::nullopt;
}

}  // namespace gradcheck
