#include "fuzz/harness/family_choices.h"

#include <fnmatch.h>

#include <cstdlib>
#include <filesystem>

#include "checkers/case/family/far_members.h"
#include "checkers/case/family/size_draws.h"
#include "checkers/case/triggers.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

constexpr std::string_view far_word = "far";

std::string label_of(const CaseFamily& family) {
  return fmt::format("family {:08x}", stable_hash(family.name()) >> 32);
}

/// What follows the label in the first line. Nothing if the input is not of this family.
std::optional<std::string_view> word_in(Bytes input, const CaseFamily& family) {
  std::string_view line(reinterpret_cast<const char*>(input.data()), input.size());
  const std::string label = label_of(family);
  if (!line.starts_with(label) || line.find('\n') == std::string_view::npos) return std::nullopt;
  return line.substr(label.size(), line.find('\n') - label.size());
}

/// It is never inherited: coverage seldom shows a trigger, so the corpus would not keep one.
std::string draw_word(Random& random) {
  if (random.below(256) == 0) return fmt::format(" {}", far_word);
  return random.below(6) == 0 ? fmt::format(" {}", trigger_names[random.below(trigger_names.size())]) : "";
}

/// Time is counted in elements, so that a run with a seed can be repeated.
constexpr double small_member = 16384;
constexpr double overhead_of_a_check = 2000;
constexpr double large_share = 0.4;

void randomise(std::span<std::uint8_t> bytes, Random& random) {
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random.bits());
}

double elements_chosen(Bytes bytes, const CaseFamily& family) {
  Choices choices(bytes);
  const std::optional<Sizes> sizes = draw_sizes(family.sizes(), choices.main, element_limit());
  return sizes ? family.sizes().elements_at(*sizes).value_or(0) : 0;
}

/// One file or folder, or several with colons between them.
std::vector<std::string> spec_paths(const char* const* default_paths) {
  std::vector<std::string> paths;
  const char* const variable = std::getenv("GRADCHECK_SPECS");
  if (variable == nullptr || *variable == 0) {
    while (default_paths != nullptr && *default_paths != nullptr) paths.emplace_back(*default_paths++);
    return paths;
  }
  if (std::error_code missing; std::filesystem::exists(variable, missing)) return {variable};
  for (std::string_view rest = variable; !rest.empty();) {
    paths.emplace_back(rest.substr(0, rest.find(':')));
    rest.remove_prefix(std::min(paths.back().size() + 1, rest.size()));
  }
  return paths;
}

}  // namespace

CaseFamilies load_families(const char* const* default_paths, const TargetInfo& info) {
  const std::vector<std::string> paths = spec_paths(default_paths);
  SpecList list = load_specs(paths);
  ReadOptions options;
  options.is_user_op = [&info](const std::string& op) { return info.is_users_own(op); };
  const char* const pattern = std::getenv("GRADCHECK_OPS");
  CaseFamilies families;
  bool any_runs = false;
  for (Spec& spec : list.specs) {
    try {
      CaseFamily family(std::move(spec), options);
      Case example = family.example();
      if (const std::optional<std::string> reason = adapt_to_target(example, info)) {
        fmt::print(stderr, "gradcheck: {} is left out: {}\n", family.name(), *reason);
        continue;
      }
      any_runs = true;
      const auto has_its_name = [&](const CaseFamily& other) { return other.name() == family.name(); };
      if (std::ranges::any_of(families, has_its_name))
        throw InputError(fmt::format("two families are named '{}'", family.name()), example.line, "name",
                         example.file);
      if (pattern == nullptr || fnmatch(pattern, example.op_label().c_str(), 0) == 0)
        families.push_back(std::move(family));
    } catch (const InputError& error) {
      list.errors.push_back(error);
    }
  }
  if (!paths.empty() && !any_runs && list.errors.empty())
    list.errors.emplace_back("there is no family that these kernels can run", 0, "", paths[0]);
  for (const InputError& error : list.errors) fmt::print(stderr, "gradcheck: {}\n", error.located());
  if (!list.errors.empty()) std::_Exit(2);
  return families;
}

const CaseFamily* named_family(Bytes input, const CaseFamilies& families) {
  for (const CaseFamily& family : families) {
    if (word_in(input, family)) return &family;
  }
  return nullptr;
}

Case decode_member(Bytes input, const CaseFamily& family, const TargetInfo& info) {
  std::string_view word = *word_in(input, family);
  Choices choices(input.subspan(label_of(family).size() + word.size() + 1));
  word.remove_prefix(std::min<std::size_t>(word.size(), 1));
  std::optional<Case> far = word == far_word ? far_member(family, choices.spoiling) : std::nullopt;
  Case made = far ? std::move(*far) : family.drawn(choices.main, true);
  made.name = CaseFamily::member_name(family.name(), "fuzzed");
  if (word.empty() && choices.spoiling.below(3) == 2) plant_bad_index_for(info, made, choices.spoiling);
  const auto trigger = static_cast<Trigger>(std::ranges::find(trigger_names, word) - trigger_names.begin());
  if (trigger <= Trigger::tiny && (trigger >= Trigger::non_finite || info.takes_bad_indices(made)))
    plant(trigger, made, choices.spoiling);
  return made;
}

std::size_t MemberMutator::mutate(std::uint8_t* data, std::size_t size, std::size_t capacity, Random& random,
                                  const CaseFamily& family) {
  const std::string word = draw_word(random);
  const std::string line = label_of(family) + word + "\n";
  size = mutate_below_line(data, size, capacity, random, line);
  if (size <= line.size() + Choices::spoiling_bytes) return size;
  const std::span<std::uint8_t> choices(data + line.size(), size - line.size());
  // Coverage seldom tells one bad index from another, so the corpus would not hold them all.
  if (random.below(3) == 0 || !word.empty()) randomise(choices.first(Choices::spoiling_bytes), random);

  const auto [known, is_new] = largest_.try_emplace(&family);
  if (is_new) known->second = largest_member(family.sizes());
  if (known->second > 0 && known->second <= small_member) return size;

  std::uint8_t& effort = choices[Choices::spoiling_bytes];
  const auto elements_within_reach = [&] {
    const double chosen = elements_chosen(choices, family);
    if (chosen <= small_member || chosen <= static_cast<double>(most_searched_elements(family.sizes())))
      return chosen;
    effort = lowest_large_effort;
    return elements_chosen(choices, family);
  };
  double elements = elements_within_reach();
  if (spent_on_large_ > large_share * (spent_on_large_ + spent_on_small_)) {
    if (elements > small_member) effort = 0;
  } else {
    for (int attempt = 0; attempt < 16 && elements <= small_member; ++attempt) {
      randomise(choices, random);
      effort = static_cast<std::uint8_t>(lowest_large_effort + random.below(256 - lowest_large_effort));
      elements = elements_within_reach();
    }
    // The search is paid for too, so that a family with no large member keeps most of its mutations.
    spent_on_large_ += elements + small_member;
    return size;
  }
  spent_on_small_ += overhead_of_a_check + elements_chosen(choices, family);
  return size;
}

}  // namespace gradcheck
