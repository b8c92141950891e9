#include "fuzz/harness/choices.h"

#include <fnmatch.h>

#include <cstdlib>
#include <cstring>

#include "checkers/case/case_writer.h"
#include "checkers/case/generator.h"
#include "checkers/case/reference.h"
#include "ops/limits.h"

// Weak, since not every engine has it.
extern "C" [[gnu::weak]] std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size,
                                                      std::size_t capacity);

namespace gradcheck {
namespace {

/// By Reach.
constexpr std::array<std::string_view, 4> reach_words{"", " rank", " long", " repeats"};
constexpr Index stretched_element_limit = 1 << 21;

struct FirstLine {
  const Op* op = nullptr;
  Reach reach = Reach::usual;
  std::size_t length = 0;
};

/// 0 if there is no newline.
std::size_t first_line_length(Bytes input) {
  const auto end = std::find(input.begin(), input.end(), '\n');
  return end == input.end() ? 0 : end - input.begin() + 1;
}

FirstLine read_first_line(Bytes input, const std::vector<const Op*>& ops) {
  const std::size_t length = first_line_length(input);
  if (length == 0) return {};
  const std::string_view line(reinterpret_cast<const char*>(input.data()), length - 1);
  const std::string_view name = line.substr(0, line.find(' '));
  const Op* const op = find_op(name);
  const auto* const word = std::ranges::find(reach_words, line.substr(name.size()));
  if (op == nullptr || word == reach_words.end() || std::find(ops.begin(), ops.end(), op) == ops.end())
    return {};
  return {op, static_cast<Reach>(word - reach_words.begin()), length};
}

/// A spec must say so if its op rejects it.
void expect_what_the_reference_does(Case& made) {
  try {
    run_reference(made, made.inputs);
  } catch (const OpError& error) {
    if (error.kind() != ErrorKind::limit_exceeded) made.expect.error = error.kind();
  }
}

}  // namespace

std::vector<const Op*> chosen_ops(std::vector<const Op*> all, bool may_be_none) {
  if (const char* pattern = std::getenv("GRADCHECK_OPS")) {
    std::erase_if(all, [&](const Op* op) {
      return op->family != pattern && fnmatch(pattern, op->name().c_str(), 0) != 0;
    });
  }
  if (all.empty() && !may_be_none) {
    fmt::print(stderr,
               "gradcheck: there is no op to fuzz: a kernel must be named after a catalogue op or have a "
               "family in $GRADCHECK_SPECS, and match "
               "$GRADCHECK_OPS if that is set\n");
    std::_Exit(2);
  }
  return all;
}

Choices::Choices(Bytes bytes)
    : spoiling(bytes.first(std::min(spoiling_bytes, bytes.size()))),
      main(bytes.subspan(std::min(spoiling_bytes, bytes.size()))) {}

Decoded::Decoded(const Op& op, Draw& draw, Reach reach) : made(generate_case(op, draw, true, reach)) {}

std::optional<Decoded> decode_choices(Bytes input, const std::vector<const Op*>& ops, Index usual_limit) {
  std::optional<Decoded> decoded;
  const FirstLine line = read_first_line(input, ops);
  if (line.op == nullptr) return decoded;
  set_element_limit(line.reach == Reach::usual ? usual_limit : stretched_element_limit);
  Choices choices(input.subspan(line.length));
  Draw& spoiling = choices.spoiling;
  try {
    decoded.emplace(*line.op, choices.main, line.reach);
  } catch (const OpError&) {
    return decoded;  // Over the harness's limit on elements.
  }
  const Index twist = spoiling.below(8);
  decoded->spare = spoiling.below(256);
  if (twist == 5 || twist == 6) plant_bad_index(decoded->made, spoiling);
  if (twist == 7) decoded->is_hostile = plant_bad_attribute(decoded->made, spoiling);
  return decoded;
}

std::size_t mutate_below_line(std::uint8_t* data, std::size_t size, std::size_t capacity, Random& random,
                              std::string_view line) {
  constexpr std::size_t most_choices = 96;
  const std::size_t start = first_line_length({data, size});
  std::array<std::uint8_t, most_choices> choices{};
  std::size_t count = std::min(size - start, most_choices);
  std::copy_n(data + start, count, choices.begin());
  if (count == 0 || random.below(8) == 0) {
    // Spent bytes read as zeros, so growing an input byte by byte would leave most choices untried.
    for (count = random.below(count + 1); count < most_choices / 2; ++count)
      choices[count] = static_cast<std::uint8_t>(random.bits());
  } else if (LLVMFuzzerMutate != nullptr && random.below(2) == 0) {
    count = LLVMFuzzerMutate(choices.data(), count, most_choices);
  } else {
    const std::size_t place = random.below(count);
    choices[place] = static_cast<std::uint8_t>(random.bits());
  }
  if (capacity < line.size()) return size;
  count = std::min(count, capacity - line.size());
  std::copy(line.begin(), line.end(), data);
  std::copy_n(choices.begin(), count, data + line.size());
  return line.size() + count;
}

std::size_t mutate_choices(std::uint8_t* data, std::size_t size, std::size_t capacity, Random& random,
                           const std::vector<const Op*>& ops, const ReachOdds& odds) {
  const Op* op = read_first_line({data, size}, ops).op;
  if (op == nullptr || random.below(8) == 0) op = ops[random.below(ops.size())];
  // The reach is never inherited, or slow inputs in the corpus would breed more.
  Reach reach = Reach::usual;
  if (random.below(odds.high_rank) == 0) reach = Reach::high_rank;
  if (random.below(odds.many_repeats) == 0) reach = Reach::many_repeats;
  if (random.below(odds.long_axis) == 0) reach = Reach::long_axis;
  std::array<char, 96> line{};
  const char* const end = fmt::format_to_n(line.data(), line.size(), "{}{}\n", op->name(),
                                           reach_words[static_cast<std::size_t>(reach)])
                              .out;
  return mutate_below_line(data, size, capacity, random,
                           {line.data(), static_cast<std::size_t>(end - line.data())});
}

void print_spec_if_asked(const Case& decoded) {
  static const bool is_asked = std::getenv("GRADCHECK_PRINT_SPEC") != nullptr;
  if (!is_asked) return;
  Case made = decoded;
  if (made.has_reference()) expect_what_the_reference_does(made);
  if (made.name.empty()) made.name = made.op_label() + "/fuzzed";
  fmt::print("{}", write_spec(made));
  std::_Exit(std::fflush(stdout) == 0 ? 0 : 2);
}

void fail_oracle(const Case& made, const std::string& what) {
  fmt::print(stderr, "\ngradcheck: {}\n  in {}\n\n", what, describe(made));
  std::abort();
}

}  // namespace gradcheck
