#include "checkers/case/family/case_family.h"

#include "checkers/case/family/size_draws.h"
#include "checkers/interrupt.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

/// Sizes are cheap to rule out, but a case must be read, and its op run, before it is known to be one.
constexpr int most_sizes_searched = 4096;
constexpr int most_cases_searched = 128;
constexpr int most_redraws = 32;

/// The combination `number` of the first few options of each size.
std::optional<Sizes> counted_sizes(const SizeFamily& family, Index number) {
  constexpr Index options_each = 64;
  return family.settle([&](std::size_t, const SizeOptions& options) {
    const bool is_range = options.listed.empty();
    const Index count =
        is_range ? std::min(options.high - options.low, options_each) + 1 : std::ssize(options.listed);
    const Index place = std::exchange(number, number / count) % count;
    return is_range ? options.low + place : options.listed[place];
  });
}

}  // namespace

bool is_family(const Spec& spec) {
  try {
    return SizeFamily::is_in(spec.json());
  } catch (const InputError&) {
    return false;
  }
}

CaseFamily::CaseFamily(Spec spec, ReadOptions options)
    : spec_(std::move(spec)), options_(std::move(options)) {
  try {
    sizes_ = std::make_shared<const SizeFamily>(spec_.json());
    find_example();
  } catch (const InputError& error) {
    throw error.in_file(*spec_.file);
  }
}

std::string CaseFamily::member_name(const std::string& family, const std::string& label) {
  return family + "[" + label + "]";
}

void CaseFamily::find_example() {
  Draw draw(0);
  std::set<Sizes> tried;
  std::optional<InputError> refusal;
  bool depends_on_sizes = false;
  for (int k = 0; k < most_sizes_searched && std::ssize(tried) < most_cases_searched; ++k) {
    throw_if_interrupted();
    std::optional<Sizes> sizes = k % 2 == 1 ? counted_sizes(*sizes_, k / 2)
                                 : k == 0   ? distinct_sizes(*sizes_)
                                            : draw_sizes(*sizes_, draw, element_limit());
    if (k > 0 && sizes_->dims.empty()) break;
    if (!sizes || !sizes_->elements_at(*sizes) || !tried.insert(*sizes).second) continue;
    try {
      example_ = read({*sizes, stable_hash(spec_.name, options_.seed)});
      return;
    } catch (const InputError& error) {
      depends_on_sizes = depends_on_sizes || (refusal && refusal->located() != error.located());
      if (!refusal) refusal = error;
    }
  }
  if (!refusal) {
    sizes_->explain_absence([](std::size_t, const SizeOptions& options) { return options.low; });
    spec_.source.fail("dims", "the family has no member");
  }
  throw InputError(
      (depends_on_sizes ? "no member of the family was found: " : "") + std::string(refusal->what()),
      refusal->line, refusal->key);
}

Case CaseFamily::read(const MemberChoice& choice) const {
  Case member = read_member(spec_, options_, choice);
  if (sizes_->dims.empty()) return member;
  member.membership = {sizes_, choice.sizes};
  for (const std::string& name : sizes_->unused_names)
    member.notes.push_back(fmt::format("\"dims\" lists '{}', but nothing uses that name", name));
  return member;
}

Case CaseFamily::first_member(std::optional<Sizes> wished, Draw& draw, bool awkward_values) const {
  using enum ValueStyle;
  const ValueStyle style =
      awkward_values ? draw.pick({plain, plain, plain, plain, plain, plain, zeros, ties}) : plain;
  const std::uint64_t first_seed = draw.seed();
  const std::uint64_t seed = random_bits(first_seed, draw.seed());
  // A fuzzer's bytes run out, and would then give the same sizes for ever.
  Draw again(seed);
  for (int attempt = 0; attempt < most_redraws; ++attempt) {
    try {
      if (wished) return read({std::move(*wished), seed, style});
    } catch (const InputError&) {
      wished.reset();  // The op, or the spec's own data, does not take these sizes.
    }
    wished = draw_sizes(*sizes_, again, element_limit());
  }
  return example_;
}

std::optional<Case> CaseFamily::with_sizes(const Sizes& sizes, std::uint64_t seed) const try {
  return read({sizes, seed});
} catch (const InputError&) {
  return std::nullopt;
}

Case CaseFamily::drawn(Draw& draw, bool awkward_values, Index most_elements) const {
  std::optional<Sizes> sizes = draw_sizes(*sizes_, draw, most_elements);
  return first_member(std::move(sizes), draw, awkward_values);
}

Case CaseFamily::numbered(Index number, Draw& draw, bool awkward_values, Index most_elements) const {
  if (number == 0) return example_;
  if (number > std::ssize(sizes_->dims)) return drawn(draw, awkward_values, most_elements);
  std::optional<Sizes> sizes = sizes_with_highest(*sizes_, number - 1, draw, most_elements);
  Case member = first_member(std::move(sizes), draw, false);
  // A long axis shows little unless an index reaches its end.
  for (const auto& [input, rule] : member.index_rules) {
    Tensor& values = member.inputs[input];
    if (values.size() == 0 || sizes_->rule_for(member, input)->has_data ||
        member.layouts.of_input(input) == Layout::broadcast)
      continue;
    values = values.copy();
    values.writable_integers().back() = rule.highest_in(values.dtype());
  }
  return member;
}

}  // namespace gradcheck
