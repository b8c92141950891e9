// Fuzzes the op library: bad indices must be rejected, good cases accepted, and gradients right.
#include <cmath>

#include "checkers/check.h"
#include "checkers/spec/reference.h"
#include "checkers/targets/builtin.h"
#include "fuzz/harness/choices.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

const std::vector<const Op*>& ops() {
  static const std::vector<const Op*> chosen = [] {
    set_element_limit(1 << 14);
    std::vector<const Op*> all;
    for (const Op& op : catalogue()) all.push_back(&op);
    return chosen_ops(std::move(all));
  }();
  return chosen;
}

/// One forward difference along a random direction: enough to clear nearly every input at a fraction
/// of the cost of the full check, which rules on the rest.
bool agrees_at_a_glance(const Case& made, Tensors inputs, const Tensors& outputs) {
  constexpr double step = 0x1p-26;
  Random random(0);
  Tensors dys;
  for (const Tensor& output : outputs) {
    dys.push_back(output.is_float() ? Tensor::uninitialised(output.shape()) : Tensor());
    for (double& weight : dys.back().writable_floats()) weight = signed_unit(random.bits(), 12);
  }
  Tensors wanted;
  for (const int i : made.wrt) wanted.push_back(inputs[i]);
  const Gradients gradients = backward(outputs, dys, wanted);
  double gap = 0;
  double size = 0;
  for (std::size_t place = 0; place < wanted.size(); ++place) {
    const Tensor gradient = gradients[place].dense();
    if (gradient.shape() != wanted[place].shape()) return false;
    Tensor& moved = inputs[made.wrt[place]] = wanted[place].copy();
    const double* slope = gradient.floats().data();
    for (double& x : moved.writable_floats()) {
      // Equal values move alike, so ties stay ties and zeros stay zeros.
      const double direction = x == 0 ? 0 : signed_unit(random_bits(1, std::bit_cast<std::uint64_t>(x)), 12);
      x += step * direction;
      gap += *slope * direction;
      size += std::abs(*slope++ * direction);
    }
  }
  const Tensors nearby = run_reference(made, std::move(inputs));
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    const double* before = outputs[k].floats().data();
    const double* after = nearby[k].floats().data();
    for (const double weight : dys[k].floats()) {
      if (*after != *before) gap -= weight * (*after - *before) / step;
      if (*after != *before) size += std::abs(*before);
      ++before, ++after;
    }
  }
  return std::abs(gap) <= 1e-6 * size;
}

void check_fully(Case made, int order) {
  BuiltinTarget target;
  made.name = made.op_label() + "/fuzzed";
  const Outcome outcome = check(made, target, {.order = order, .thorough = false});
  if (outcome.verdict != Verdict::fail) return;
  const Finding& finding = outcome.findings[0];
  if (finding.message.find("over the limit") == std::string::npos)
    fail_oracle(made, fmt::format("{}: {}", name_of(finding.kind), finding.message));
}

void fuzz_one(Bytes input) {
  const std::optional<Decoded> decoded = decode_choices(input, ops());
  if (!decoded || print_spec_if_asked(decoded->made)) return;
  const Case& made = decoded->made;
  Tensors inputs = made.inputs;
  for (const int i : made.wrt) inputs[i] = track(inputs[i]);
  try {
    const Tensors outputs = run_reference(made, inputs);
    if (made.expect.error) fail_oracle(made, "a bad index was accepted");
    const bool second_order = decoded->spare == 255 && made.element_count() <= 16;
    if (second_order || !agrees_at_a_glance(made, std::move(inputs), outputs))
      check_fully(made, second_order ? 2 : 1);
  } catch (const OpError& error) {
    if (!decoded->is_hostile && error.kind() != ErrorKind::limit_exceeded &&
        made.expect.error != error.kind()) {
      fail_oracle(made, fmt::format("the case was rejected as {}: {}", name_of(error.kind()), error.what()));
    }
  }
}

}  // namespace
}  // namespace gradcheck

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  gradcheck::fuzz_one({data, size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  return gradcheck::mutate_choices(data, size, capacity, seed, gradcheck::ops());
}
