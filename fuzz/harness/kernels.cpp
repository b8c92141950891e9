// The harness that a user links with their own kernels: it needs only their gradcheck_get_plugin().
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "checkers/case/family/far_members.h"
#include "checkers/case/generator.h"
#include "checkers/case/reference.h"
#include "checkers/check.h"
#include "checkers/function/claim.h"
#include "checkers/targets/plugin/crash_report.h"
#include "checkers/targets/plugin/kernel_target.h"
#include "fuzz/harness/family_choices.h"
#include "fuzz/harness/gradient_budget.h"
#include "fuzz/harness/input_history.h"
#include "ops/limits.h"

// What the user's program and the sanitizers may or may not define.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-redundant-declaration)
extern "C" {
[[gnu::weak]] const gradcheck_traits_list* gradcheck_get_traits();
[[gnu::weak]] const char* const* gradcheck_default_specs();
[[gnu::weak]] void __asan_set_error_report_callback(void (*callback)(const char*));
[[gnu::weak]] void* __asan_get_report_address();
[[gnu::weak]] void __lsan_disable();
[[gnu::weak]] void __lsan_enable();
}
// NOLINTEND(bugprone-reserved-identifier, readability-redundant-declaration)

namespace gradcheck {
namespace {

constexpr Index usual_element_limit = 1 << 16;
constexpr ReachOdds reach_odds{.high_rank = 8, .many_repeats = 32, .long_axis = 512};

/// The time for one input. Its check gets a share of that, unless it has seen a mismatch.
Seconds time_for(double elements) {
  constexpr double seconds_for_each_element = 2e-5;
  return Seconds(10 + std::min(elements * seconds_for_each_element, 590.0));
}

KernelTarget& target() try {
  static KernelTarget linked(
      {gradcheck_get_plugin(), gradcheck_get_traits != nullptr ? gradcheck_get_traits() : nullptr},
      {Placement::heap});
  return linked;
} catch (const TargetUnavailable& error) {
  fmt::print(stderr, "gradcheck: {}\n", error.what());
  std::_Exit(2);
}

const CaseFamilies& families() {
  static const CaseFamilies loaded = load_families(
      gradcheck_default_specs != nullptr ? gradcheck_default_specs() : nullptr, target().info());
  return loaded;
}

const std::vector<const Op*>& ops() {
  static const std::vector<const Op*> chosen = [] {
    // A family may call a kernel that has a catalogue op's name with other arguments.
    std::set<std::string> described;
    for (const CaseFamily& family : families()) {
      for (const Node& node : family.example().nodes) {
        if (node.reference == nullptr) described.insert(node.op);
      }
    }
    std::vector<const Op*> known;
    for (const auto& kernel : target().info().ops) {
      if (described.contains(kernel.first)) continue;
      if (const Op* op = find_op(kernel.first)) {
        known.push_back(op);
      } else {
        fmt::print(
            stderr,
            "gradcheck: {} is left out: it is not in the catalogue, so it needs a family in the file that "
            "$GRADCHECK_SPECS names\n",
            kernel.first);
      }
    }
    return chosen_ops(std::move(known), !families().empty());
  }();
  return chosen;
}

/// Says what the reference makes of a hostile attribute. False if the kernel cannot be called then.
bool is_callable(Case& made) {
  try {
    run_reference(made, made.inputs);
  } catch (const OpError& error) {
    made.expect.error = error.kind();
  }
  return !made.expect.error || made.expect.error == ErrorKind::index_out_of_range;
}

std::optional<Case> catalogue_case(Bytes input) {
  std::optional<Decoded> decoded = decode_choices(input, ops(), usual_element_limit);
  if (!decoded || !is_callable(decoded->made)) return std::nullopt;
  Case& made = decoded->made;
  std::vector<DType> dtypes = target().info().ops.at(made.nodes[0].op).dtypes;
  std::erase_if(dtypes, [](DType dtype) { return !is_float(dtype); });
  if (!dtypes.empty()) convert_floats(made, dtypes[decoded->spare % dtypes.size()]);
  allow_for_long_sums(made);
  made.name = made.op_label() + "/fuzzed";
  return std::move(made);
}

/// A kernel that rejects an input by abort() cannot free what it holds at that moment.
class LeaksExcused {
 public:
  explicit LeaksExcused(const Case& made)
      : applies_(__lsan_disable != nullptr && made.expect.error &&
                 std::ranges::any_of(made.nodes, [](const Node& node) {
                   return target().kernel(node.op).has(GRADCHECK_ABORTS_TO_REJECT);
                 })) {
    if (applies_) __lsan_disable();
  }
  ~LeaksExcused() {
    if (applies_) __lsan_enable();
  }
  LeaksExcused(const LeaksExcused&) = delete;
  LeaksExcused& operator=(const LeaksExcused&) = delete;

 private:
  bool applies_;
};

/// libFuzzer knows only crashes, so any other verdict that is no pass is said once for each family.
void mention_once(const CaseFamily& family, const Outcome& outcome, const std::string& reason) {
  static std::set<std::pair<const CaseFamily*, Verdict>> mentioned;
  if (mentioned.emplace(&family, outcome.verdict).second) {
    fmt::print(stderr, "gradcheck: some cases of {} are not verified: {}\n  in {}\n", family.name(), reason,
               outcome.description);
  }
}

std::optional<Case> case_in(Bytes input) {
  const CaseFamily* const family = named_family(input, families());
  set_element_limit(default_element_limit);
  std::optional<Case> made =
      family != nullptr ? decode_member(input, *family, target().info()) : catalogue_case(input);
  return made && !adapt_to_target(*made, target().info()) ? std::move(made) : std::nullopt;
}

/// Without an oracle, terms that happen to cancel in a narrow dtype look like a small fault. One that is real
/// stays at other values.
Case for_another_try(Case made, const Mismatch& entry, std::uint64_t seed) {
  constexpr double gross_error = 0.02;
  if (made.precision() == DType::float64 || made.has_reference() || !made.reference_op.empty() ||
      !(std::abs(entry.got - entry.expected) < gross_error))
    return made;
  Draw draw(seed);
  for (const int i : made.float_inputs()) {
    const InputTraits traits = made.traits_of(i);
    const auto [low, high] = traits.range.value_or(std::pair(Domain().low, Domain().high));
    if (traits.is_drawn)
      made.inputs[i] = traits.moved_into_domain(generate_values(
          made.inputs[i], floats_in("", {.low = low, .high = high}), ValueStyle::plain, draw));
  }
  return made;
}

/// Whether the run was given files to replay, each of which must get its whole check.
bool is_replaying = false;

/// Nothing if the two calls under the sanitizers are all that this input gets.
std::optional<Outcome> judge(const Case& made) {
  static const bool wants_crashes_only = std::getenv("GRADCHECK_CRASHES_ONLY") != nullptr;
  static GradientBudget budget;
  CheckOptions options{.timeout = time_for(static_cast<double>(made.element_count())) / 4, .thorough = false};
  const auto rejects = [](const Node& node) {
    return target().kernel(node.op).index_policy == GRADCHECK_INDEX_REJECT;
  };
  // These checks make only a few calls.
  const bool is_brief = made.crashes_only || (made.expect.error && std::ranges::all_of(made.nodes, rejects));
  if (!is_brief) {
    const Answer answer = target().exercise(made);
    if (wants_crashes_only) return std::nullopt;
    const bool is_finite = std::ranges::all_of(answer.outputs, [](const Tensor& y) {
      return !y.is_float() || magnitudes_of(y.floats()).all_finite;
    });
    const bool lacks_backward = answer.failure && answer.failure->kind == Failure::Kind::no_gradient;
    if (!budget.grants(made, is_finite) && !is_replaying && (!answer.failure || lacks_backward))
      return std::nullopt;
  }
  const auto run = [&] { return check(made, target(), options); };
  Outcome outcome = is_brief ? run() : budget.spend_on(run);
  if (wants_crashes_only) return std::nullopt;
  if (outcome.verdict != Verdict::fail || !outcome.findings[0].entry) return outcome;
  // A numeric finding ends the run only if other probes show it too.
  constexpr std::uint64_t other_seeds = 4;
  std::uint64_t repeats = 0;
  for (options.seed = 1; options.seed <= other_seeds && repeats + 1 < other_seeds; ++options.seed)
    repeats +=
        check(for_another_try(made, *outcome.findings[0].entry, options.seed), target(), options).verdict ==
                Verdict::fail
            ? 1
            : 0;
  if (repeats + 1 >= other_seeds) return outcome;
  options.seed = 0;
  if (run().verdict != Verdict::fail) return outcome;  // The same calls gave other numbers.
  outcome.verdict = Verdict::inconclusive;
  outcome.reason = "a mismatch showed with some probes or values, and not with others";
  return outcome;
}

void fuzz_one(Bytes input) {
  const CaseFamily* const family = named_family(input, families());
  const std::optional<Case> made = case_in(input);
  if (!made) return;
  const LeaksExcused excuse(*made);
  const std::optional<Outcome> judged = judge(*made);
  if (!judged) return;
  const Outcome& outcome = *judged;
  if (outcome.verdict != Verdict::fail) {
    if (family != nullptr && outcome.verdict != Verdict::pass) mention_once(*family, outcome, outcome.reason);
    return;
  }
  const Finding& finding = outcome.findings[0];
  std::string text = fmt::format("{}: {}", name_of(finding.kind), finding.message);
  if (finding.entry) {
    text += fmt::format(" {}{} is {}, but should be {}", finding.input.empty() ? "y" : "d" + finding.input,
                        bracketed(finding.entry->index), finding.entry->got, finding.entry->expected);
  }
  // A kernel that has no backward pass is still worth fuzzing.
  if (finding.kind != FindingKind::missing_gradient) fail_oracle(*made, text);
  if (family != nullptr) mention_once(*family, outcome, finding.message);
}

void print_spec_of(const std::vector<Bytes>& inputs) {
  std::vector<Earlier> cases;
  for (const Bytes input : inputs) {
    if (std::optional<Case> made = case_in(input))
      cases.push_back({std::make_shared<const Case>(std::move(*made))});
  }
  if (cases.empty()) return;
  Case last = *cases.back().ran;
  last.after.assign(cases.begin(), cases.end() - 1);
  print_spec_if_asked(last);
}

void fuzz_all(Bytes input) {
  static const bool prints_spec = std::getenv("GRADCHECK_PRINT_SPEC") != nullptr;
  if (prints_spec) return print_spec_of(inputs_in(input));
  for (const Bytes each : inputs_in(input)) {
    try {
      fuzz_one(each);
    } catch (const OpError&) {
      continue;  // The check itself went over the limit on elements.
    } catch (const InputError& error) {
      fmt::print(stderr, "gradcheck: {}\n", error.located());
      std::_Exit(2);
    }
  }
}

/// libFuzzer's own limit of 20 minutes would make a hang look like slow fuzzing. Both limits grow with the
/// largest member, which must not pass for a hang or for a lack of memory.
std::vector<std::string> default_limits() {
  constexpr double megabytes_for_each_element = 4e-4;
  double elements = 0;
  for (const CaseFamily& family : families()) {
    const Index most = most_searched_elements(family.sizes());
    elements = std::max({elements, std::min(largest_member(family.sizes()), static_cast<double>(most)),
                         static_cast<double>(family.example().element_count())});
    if (const std::string left_out = part_left_out(family, most, true); !left_out.empty())
      fmt::print(stderr, "gradcheck: {}: {}\n", family.name(), left_out);
  }
  return {fmt::format("-timeout={:.0f}", time_for(elements).count()),
          fmt::format("-rss_limit_mb={:.0f}", 2048 + elements * megabytes_for_each_element)};
}

}  // namespace
}  // namespace gradcheck

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // libFuzzer gives up unless its first input, too short to be a case, reaches instrumented code.
  gradcheck_get_plugin();
  gradcheck::remember_input({data, size});
  gradcheck::fuzz_all({data, size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  using namespace gradcheck;
  set_element_limit(default_element_limit);
  static MemberMutator mutator;
  Random random(seed);
  const CaseFamily* family = named_family({data, size}, families());
  if (!families().empty() && (random.below(8) == 0 || (family == nullptr && ops().empty()))) {
    const std::size_t pick = random.below(families().size() + ops().size());
    family = pick < families().size() ? &families()[pick] : nullptr;
  }
  return family != nullptr ? mutator.mutate(data, size, capacity, random, *family)
                           : mutate_choices(data, size, capacity, random, ops(), reach_odds);
}

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  if (__asan_set_error_report_callback != nullptr)
    __asan_set_error_report_callback(
        [](const char*) { gradcheck::report_stray_access(__asan_get_report_address()); });
  // The user's own flags come later, and win.
  static std::vector<std::string> limits = gradcheck::default_limits();
  static std::vector<char*> arguments(*argv, *argv + *argc + 1);
  for (std::string& limit : limits) arguments.insert(arguments.begin() + 1, limit.data());
  *argv = arguments.data();
  *argc += static_cast<int>(limits.size());
  gradcheck::ops();
  gradcheck::is_replaying = std::getenv("GRADCHECK_RECALL") != nullptr ||
                            std::any_of(*argv + 1, *argv + *argc, [](const char* word) {
                              std::error_code missing;
                              return std::filesystem::is_regular_file(word, missing);
                            });
  if (const char* const artifact = std::getenv("GRADCHECK_RECALL")) {
    gradcheck::recall_inputs(artifact, gradcheck::fuzz_all);
    std::_Exit(0);
  }
  return 0;
}
