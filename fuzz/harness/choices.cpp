#include "fuzz/harness/choices.h"

#include <fnmatch.h>

#include <cstdlib>
#include <cstring>

#include "checkers/case/case_writer.h"
#include "checkers/case/generator.h"
#include "checkers/case/reference.h"

// Weak, since not every engine has it.
extern "C" [[gnu::weak]] std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size,
                                                      std::size_t capacity);

namespace gradcheck {
namespace {

/// The op that the first line names, and the length of that line.
std::pair<const Op*, std::size_t> named_op(Bytes input, const std::vector<const Op*>& ops) {
  const std::string_view text(reinterpret_cast<const char*>(input.data()), input.size());
  const std::size_t end = text.find('\n');
  const Op* const op = end == std::string_view::npos ? nullptr : find_op(text.substr(0, end));
  if (op == nullptr || std::find(ops.begin(), ops.end(), op) == ops.end()) return {nullptr, 0};
  return {op, end + 1};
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

std::vector<const Op*> chosen_ops(std::vector<const Op*> all) {
  if (const char* pattern = std::getenv("GRADCHECK_OPS")) {
    std::erase_if(all, [&](const Op* op) {
      return op->family != pattern && fnmatch(pattern, op->name().c_str(), 0) != 0;
    });
  }
  if (all.empty()) {
    fmt::print(stderr,
               "gradcheck: there is no op to fuzz: a kernel must be named after a catalogue op, and match "
               "$GRADCHECK_OPS if that is set\n");
    std::_Exit(2);
  }
  return all;
}

Decoded::Decoded(const Op& op, Draw& draw) : made(generate_case(op, draw)) {}

std::optional<Decoded> decode_choices(Bytes input, const std::vector<const Op*>& ops) {
  std::optional<Decoded> decoded;
  const auto [op, start] = named_op(input, ops);
  if (op == nullptr) return decoded;
  // The spoiling has bytes of its own, so that a change of shape does not shift them.
  constexpr std::size_t spoiling_bytes = 8;
  const Bytes choices = input.subspan(start);
  Draw spoiling(choices.first(std::min(spoiling_bytes, choices.size())));
  Draw draw(choices.subspan(std::min(spoiling_bytes, choices.size())));
  try {
    decoded.emplace(*op, draw);
  } catch (const OpError&) {
    return decoded;  // Over the harness's limit on elements.
  }
  const Index twist = spoiling.below(8);
  decoded->spare = spoiling.below(256);
  if (twist == 5 || twist == 6) plant_bad_index(decoded->made, spoiling);
  if (twist == 7) decoded->is_hostile = plant_bad_attribute(decoded->made, spoiling);
  return decoded;
}

std::size_t mutate_choices(std::uint8_t* data, std::size_t size, std::size_t capacity, unsigned seed,
                           const std::vector<const Op*>& ops) {
  constexpr std::size_t most_choices = 96;
  Random random(seed);
  auto [op, start] = named_op({data, size}, ops);
  std::array<std::uint8_t, most_choices> choices{};
  std::size_t count = std::min(size - start, most_choices);
  std::copy_n(data + start, count, choices.begin());
  if (op == nullptr || random.below(8) == 0) op = ops[random.below(ops.size())];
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
  const std::string& name = op->name();
  if (capacity <= name.size()) return size;
  count = std::min(count, capacity - name.size() - 1);
  std::copy(name.begin(), name.end(), data);
  data[name.size()] = '\n';
  std::copy_n(choices.begin(), count, data + name.size() + 1);
  return name.size() + 1 + count;
}

void print_spec_if_asked(const Case& decoded) {
  static const bool is_asked = std::getenv("GRADCHECK_PRINT_SPEC") != nullptr;
  if (!is_asked) return;
  Case made = decoded;
  expect_what_the_reference_does(made);
  made.name = made.op_label() + "/fuzzed";
  fmt::print("{}", write_spec(made));
  std::_Exit(std::fflush(stdout) == 0 ? 0 : 2);
}

void fail_oracle(const Case& made, const std::string& what) {
  fmt::print(stderr, "\ngradcheck: {}\n  in {}\n\n", what, describe(made));
  std::abort();
}

}  // namespace gradcheck
