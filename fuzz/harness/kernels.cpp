// The harness that a user links with their own kernels: it needs only their gradcheck_get_plugin().
#include <cstdlib>

#include "checkers/case/generator.h"
#include "checkers/case/reference.h"
#include "checkers/check.h"
#include "checkers/targets/plugin/kernel_target.h"
#include "fuzz/harness/choices.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

KernelTarget& target() try {
  static KernelTarget linked(gradcheck_get_plugin(), {Placement::heap});
  return linked;
} catch (const TargetUnavailable& error) {
  fmt::print(stderr, "gradcheck: {}\n", error.what());
  std::_Exit(2);
}

const std::vector<const Op*>& ops() {
  static const std::vector<const Op*> chosen = [] {
    set_element_limit(1 << 16);
    std::vector<const Op*> known;
    for (const auto& kernel : target().info().ops) {
      if (const Op* op = find_op(kernel.first)) {
        known.push_back(op);
      } else {
        fmt::print(stderr,
                   "gradcheck: {} is not in the catalogue and has no generator; fuzz it with `gradcheck fuzz "
                   "SPEC --target plugin:LIB.so`\n",
                   kernel.first);
      }
    }
    return chosen_ops(std::move(known));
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

void fuzz_one(Bytes input) {
  std::optional<Decoded> decoded = decode_choices(input, ops());
  if (!decoded || !is_callable(decoded->made)) return;
  Case& made = decoded->made;
  std::vector<DType> dtypes = target().info().ops.at(made.nodes[0].op).dtypes;
  std::erase_if(dtypes, [](DType dtype) { return !is_float(dtype); });
  if (!dtypes.empty()) convert_floats(made, dtypes[decoded->spare % dtypes.size()]);
  made.name = made.op_label() + "/fuzzed";
  if (adapt_to_target(made, target().info())) return;
  print_spec_if_asked(made);
  const Outcome outcome = check(made, target(), {.thorough = false});
  if (outcome.verdict != Verdict::fail) return;
  const Finding& finding = outcome.findings[0];
  std::string text = fmt::format("{}: {}", name_of(finding.kind), finding.message);
  if (finding.entry) {
    text += fmt::format(" {}{} is {}, but should be {}", finding.input.empty() ? "y" : "d" + finding.input,
                        bracketed(finding.entry->index), finding.entry->got, finding.entry->expected);
  }
  // A kernel that has no backward pass is still worth fuzzing.
  if (finding.kind != FindingKind::missing_gradient) fail_oracle(made, text);
}

}  // namespace
}  // namespace gradcheck

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // libFuzzer gives up unless its first input, too short to be a case, reaches instrumented code.
  gradcheck_get_plugin();
  try {
    gradcheck::fuzz_one({data, size});
  } catch (const gradcheck::OpError&) {
    return 0;  // The check itself went over the harness's limit on elements.
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  return gradcheck::mutate_choices(data, size, capacity, seed, gradcheck::ops());
}

/// libFuzzer's own limit is 20 minutes, which would make a hang look like slow fuzzing.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  static std::string timeout = "-timeout=5";
  static std::vector<char*> arguments(*argv, *argv + *argc + 1);
  arguments.insert(arguments.begin() + 1, timeout.data());
  *argv = arguments.data();
  ++*argc;
  return 0;
}
