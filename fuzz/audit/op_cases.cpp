#include "fuzz/audit/op_cases.h"

#include "checkers/case/generator.h"
#include "fuzz/audit/conventions.h"
#include "fuzz/search/mutate.h"
#include "fuzz/search/special_values.h"
#include "fuzz/shrink/reductions.h"
#include "ops/values.h"

namespace gradcheck {
namespace {

constexpr Index elements_of_a_small_case = 2000;
constexpr std::size_t passes_remembered = 12;
constexpr int draws_for_a_case = 12;
constexpr int most_plain_cases = 12;
constexpr int most_plain_failures = 3;

std::string shapes_of(const Case& made) {
  std::string text;
  for (std::size_t i = 0; i < made.inputs.size(); ++i) text += fmt::format("{}", made.shape_of(i));
  return text;
}

bool has_repeats(const Tensor& integers) {
  return std::ssize(std::set(integers.integers().begin(), integers.integers().end())) < integers.size();
}

/// An input that is not differentiated may mean anything: labels, pivots, a variance, indices that must not
/// repeat. It keeps its values if it can. False if it may have lost its meaning.
bool keep_constants(Case& changed, const Case& sample) {
  for (int i = 0; i < std::ssize(changed.inputs); ++i) {
    const Tensor& old = sample.inputs[i];
    if (std::ranges::count(sample.wrt, i) > 0 || old.dtype() == DType::boolean) continue;
    if (changed.inputs[i].shape() == old.shape()) changed.inputs[i] = old;
    if (!old.is_float() && has_repeats(changed.inputs[i]) && !has_repeats(old)) return false;
  }
  return true;
}

/// The first differentiated input with one axis changed, such as a batch or a width, which no other follows.
std::optional<Case> with_another_axis(Case changed, Draw& draw) {
  Tensor& input = changed.inputs[changed.wrt[0]];
  const Shape shape = changed.shape_of(changed.wrt[0]);
  if (shape.rank() == 0) return std::nullopt;
  const int axis = draw.one_in(2) ? 0 : static_cast<int>(draw.below(shape.rank()));
  const Index size = draw.pick<Index>({1, shape[axis] - 1, shape[axis] + 1, shape[axis] + 2});
  if (size < 1 || size == shape[axis]) return std::nullopt;
  const auto [low, high] = std::ranges::minmax(input.floats());
  resize_input(changed, changed.wrt[0], axis, size);
  // What is added repeats what was there, and would be ties.
  if (size > shape[axis] && std::isfinite(high - low) && high > low)
    input = generate_values(input, floats_in("", {.low = low, .high = high}), ValueStyle::plain, draw);
  return changed;
}

/// Gives each differentiated input an imaginary part. False if the spec limits their values.
bool make_complex(Case& changed, Draw& draw) {
  for (const int i : changed.wrt) {
    InputTraits traits = changed.traits_of(i);
    const Tensor real = changed.inputs[i];
    if (traits.is_complex || traits.domain || traits.range || !traits.is_drawn ||
        real.dtype() > DType::float32)
      return false;
    changed.inputs[i] = generate_values(Tensor::placeholder(real.shape() + Shape{2}, real.dtype()), {},
                                        ValueStyle::plain, draw);
    traits.is_complex = true;
    changed.traits[changed.input_names[i]] = traits;
  }
  changed.membership.reset();
  return !changed.dys;
}

}  // namespace

std::string pair_name(const std::string& op, std::optional<SparseFormat> format) {
  return format ? fmt::format("{}:{}", op, name_of(*format)) : op;
}

OpCases::OpCases(std::string op, std::optional<SparseFormat> format, const SourceSettings& settings,
                 const TargetInfo& info)
    : op_(std::move(op)),
      format_(format),
      settings_(settings),
      info_(info),
      draw_(stable_hash("audit " + pair_name(op_, format), settings.seed)) {}

void OpCases::add(const Op& op) {
  catalogue_op_ = &op;
  sources_.emplace_back(op, settings_, info_);
}

void OpCases::add(std::shared_ptr<const CaseFamily> family) {
  families_.push_back(family);
  sources_.emplace_back(std::move(family), settings_, info_);
}

void OpCases::add(Case seed) { sources_.emplace_back(std::move(seed), settings_, info_); }

bool OpCases::is_new_shape(const Case& made) const {
  return std::ranges::count(made.inputs, 0, &Tensor::size) == 0 && !shapes_.contains(shapes_of(made));
}

bool OpCases::offers(Task task) const {
  // Hundreds of pairs have no gradient at all, and would take the others' time.
  const bool is_settled = format_ && lacks_gradient() && shapes_.empty();
  if (task != Task::plain_cases) return (task == Task::searching && !is_settled) || !passed_.empty();
  return plain_cases_ < most_plain_cases && !is_verified() && failures_ < most_plain_failures;
}

std::optional<Attempt> OpCases::next(Task task, Target& target, Clock::time_point deadline,
                                     const std::vector<Features>& avoided) try {
  last_source_ = nullptr;
  Ways left_out(optional_ways.begin(), optional_ways.end());
  if (task == Task::compiling) {
    left_out.erase(Way::compile);
    Case again = passed_[compiled_++ % passed_.size()];
    again.may_be_refused = true;  // So that it is not remembered twice.
    return Attempt{std::move(again), true, left_out};
  }
  if (task == Task::searching || plain_cases_++ == 0) {
    // A way that always fails would hide those after it.
    left_out = runs_ % 4 == 0 ? Ways() : faulty_ways_;
    left_out.insert(Way::compile);
    // These cost several plain checks each, and depend little on the values.
    if (runs_ % 3 != 0) left_out.insert({Way::vmap, Way::autocast});
  }
  std::optional<Attempt> made =
      task == Task::searching ? searching(target, deadline, avoided) : plain(target, deadline);
  ++made_;
  if (!made || settings_.skipped.covers(features_of(made->tried))) return std::nullopt;
  made->tried.name = fmt::format("{}/audit-{}", pair_name(op_, format_), made_);
  made->left_out = std::move(left_out);
  return made;
} catch (const OpError& error) {
  if (task == Task::plain_cases) setback = error.what();
  return std::nullopt;
}

std::string OpCases::excuse(const Case& failed, const Outcome& outcome, Target& target,
                            const CheckOptions& options) const {
  if (tries_complex_ && outcome.findings[0].mistake == Mistake::undefined_inside)
    return "it has no value at some inputs of its family";
  return convention_behind(failed, outcome, target, options);
}

std::optional<Attempt> OpCases::plain(Target& target, Clock::time_point deadline) {
  std::optional<Attempt> best;
  if (sampler_) {
    if (batches_ == 0)
      std::ranges::move(sampler_(random_bits(settings_.seed, batches_++)), std::back_inserter(samples_));
    const auto sample = std::ranges::find_if(samples_, [&](const Case& made) { return is_new_shape(made); });
    if (sample != samples_.end()) {
      best = {std::move(*sample), true};
      samples_.erase(sample);
    }
    for (int k = 0; k < draws_for_a_case && !(best && is_new_shape(best->tried)); ++k) best = mutant();
  } else if (!families_.empty()) {
    const CaseFamily& family = *families_[made_ % std::ssize(families_)];
    const auto cost = [&](const Case& made) {
      // One element shows too little.
      return std::tuple(!is_new_shape(made), made.element_count() <= std::ssize(made.inputs),
                        made.element_count());
    };
    best = {family.example()};
    for (int k = 0; k < draws_for_a_case && !is_new_shape(family.example()); ++k) {
      Case drawn = family.drawn(draw_, false);
      if (cost(drawn) < cost(best->tried)) best = {std::move(drawn)};
    }
  } else if (catalogue_op_ != nullptr) {
    best = {generate_case(*catalogue_op_, draw_, false)};
    if (settings_.dtype) convert_floats(best->tried, *settings_.dtype);
  } else {
    best = from_source(target, deadline, {});
  }
  return best;
}

std::optional<Attempt> OpCases::searching(Target& target, Clock::time_point deadline,
                                          const std::vector<Features>& avoided) {
  std::optional<Attempt> made;
  // A shape that has been run needs no compiling again, so new values there come cheap.
  if (made_ % 2 == 0 && catalogue_op_ == nullptr) made = variation();
  if (!made && sampler_ && made_ % 6 == 1) made = mutant();
  if (!made) made = sampler_ ? next_sample() : from_source(target, deadline, avoided);
  return made;
}

std::optional<Attempt> OpCases::from_source(Target& target, Clock::time_point deadline,
                                            const std::vector<Features>& avoided) {
  if (sources_.empty()) return std::nullopt;
  // From the end, since the plain cases come from the first families.
  last_source_ = &sources_[sources_.size() - 1 - source_turns_++ % sources_.size()];
  return last_source_->next(Task::searching, target, deadline, avoided);
}

std::optional<Attempt> OpCases::next_sample() {
  if (samples_.empty())
    std::ranges::move(sampler_(random_bits(settings_.seed, batches_++)), std::back_inserter(samples_));
  if (samples_.empty()) return std::nullopt;
  Attempt made{std::move(samples_.front()), true};
  samples_.pop_front();
  return made;
}

std::optional<Attempt> OpCases::mutant() {
  if (passed_.empty()) return std::nullopt;
  const Case& sample = passed_[draw_.below(std::ssize(passed_))];
  std::optional<Case> made =
      draw_.one_in(2) ? mutate(sample, elements_of_a_small_case, draw_) : with_another_axis(sample, draw_);
  if (!made || !keep_constants(*made, sample) ||
      made->element_count() > elements_of_a_small_case + sample.element_count())
    return std::nullopt;
  if (made->skipped.contains(Way::layout)) made->layouts = {};
  return Attempt{std::move(*made), true};
}

/// A case that passed, with special values, in float32, or with complex numbers.
std::optional<Attempt> OpCases::variation() {
  if (passed_.empty()) return std::nullopt;
  // A small case is quicker, and a special value counts for more in it.
  const Case& one = passed_[draw_.below(std::ssize(passed_))];
  const Case& other = passed_[draw_.below(std::ssize(passed_))];
  const bool is_smaller =
      other.element_count() < one.element_count() && other.element_count() > std::ssize(other.inputs);
  const Case& base = is_smaller ? other : one;
  Case made = base;
  const Index kind = settings_.dtype || sampler_ ? 0 : draw_.below(6);
  if (kind == 5 && made.precision() == DType::float64) {
    convert_floats(made, DType::float32);
  } else if (tries_complex_ && (kind == 4 || (kind == 3 && made_ < Index{2} * draws_for_a_case))) {
    if (!make_complex(made, draw_) || adapt_to_target(made, info_)) return std::nullopt;
  } else if (!plant_special_values(made, special_turns_++, draw_) ||
             (sampler_ && !keep_constants(made, base))) {
    return std::nullopt;
  }
  made.may_be_refused = true;
  return Attempt{std::move(made), true};
}

void OpCases::learn(const Case& tried, const Outcome& outcome) {
  if (last_source_ != nullptr) last_source_->learn(tried, outcome);
  if (runs_++ == 0) setback = "it has too few shapes";
  ways_run.insert(outcome.ways.begin(), outcome.ways.end());
  const bool has_failed = outcome.verdict == Verdict::fail;
  if (runs_ <= plain_cases_ && failures_ == 0) {
    if (has_failed) setback = fmt::format("it fails with {}", name_of(outcome.findings[0].kind));
    if (outcome.verdict > Verdict::fail) setback = outcome.reason.substr(0, outcome.reason.find('\n'));
    if (outcome.verdict == Verdict::pass && !outcome.has_gradient && !tried.crashes_only)
      setback = "its gradient is zero";
  }
  failures_ += static_cast<int>(has_failed);
  missing_gradients_ +=
      static_cast<int>(has_failed && outcome.findings[0].kind == FindingKind::missing_gradient);
  if (has_failed && outcome.findings[0].way) faulty_ways_.insert(*outcome.findings[0].way);
  if (outcome.verdict != Verdict::pass || !outcome.has_gradient || tried.expect.error) return;
  shapes_.insert(shapes_of(tried));
  const bool is_plain = !tried.may_be_refused && std::ranges::count(tried.inputs, 0, &Tensor::size) == 0 &&
                        !tried.expect.outputs && tried.expect.gradients.empty() &&
                        tried.layouts.all_contiguous();
  if (!is_plain || (tried.element_count() > elements_of_a_small_case && !passed_.empty())) return;
  if (passed_.size() < passes_remembered) return passed_.push_back(tried);
  passed_[draw_.below(passes_remembered)] = tried;
}

}  // namespace gradcheck
