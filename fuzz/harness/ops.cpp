// Fuzzes the op library: bad indices must be rejected, good cases accepted, and gradients right.
#include <cmath>

#include "checkers/case/reference.h"
#include "checkers/check.h"
#include "checkers/targets/builtin.h"
#include "fuzz/harness/choices.h"

namespace gradcheck {
namespace {

constexpr Index usual_element_limit = 1 << 11;
/// A long axis takes as long as several hundred usual inputs.
constexpr ReachOdds reach_odds{.high_rank = 128, .many_repeats = 512, .long_axis = 8192};

/// Kinks along a long axis can keep a check busy for so long that libFuzzer would see a hang.
constexpr Seconds most_check_time(4);

const std::vector<const Op*>& ops() {
  static const std::vector<const Op*> chosen = [] {
    std::vector<const Op*> all;
    for (const Op& op : catalogue()) all.push_back(&op);
    return chosen_ops(std::move(all));
  }();
  return chosen;
}

Tensors random_weights(const Tensors& outputs) {
  Random random(outputs.size());
  Tensors dys(outputs.size());
  for (std::size_t k = 0; k < dys.size(); ++k) {
    if (outputs[k].is_float()) dys[k] = Tensor::uninitialised(outputs[k].shape());
    for (double& weight : dys[k].writable_floats()) weight = signed_unit(random.bits(), 12);
  }
  return dys;
}

/// Starts a tape at the differentiated inputs, and returns those.
Tensors track_inputs(const Case& made, Tensors& inputs) {
  Tensors tracked;
  tracked.reserve(made.wrt.size());
  for (const int i : made.wrt) tracked.push_back(inputs[i] = track(inputs[i]));
  return tracked;
}

/// The function under test: the outputs or, at second order, their gradients.
Tensors evaluate_at(const Case& made, int order, const Tensors& inputs, const Tensors& tracked) {
  Tensors outputs = run_reference(made, inputs);
  if (order == 1) return outputs;
  Tensors gradients;
  for (const Gradient& gradient : backward(outputs, random_weights(outputs), tracked, Differentiable::yes))
    gradients.push_back(gradient.dense());
  return gradients;
}

/// One forward difference along a random direction: enough to clear nearly every input at a fraction
/// of the cost of the full check, which rules on the rest.
bool agrees_at_a_glance(const Case& made, int order) {
  constexpr double step = 0x1p-26;
  Tensors inputs = made.inputs;
  const Tensors tracked = track_inputs(made, inputs);
  const Tensors outputs = evaluate_at(made, order, inputs, tracked);
  const Tensors dys = random_weights(outputs);
  const Gradients gradients = backward(outputs, dys, tracked);
  double gap = 0;
  double size = 1e-6;
  for (std::size_t place = 0; place < tracked.size(); ++place) {
    const Tensor gradient = gradients[place].dense();
    if (gradient.shape() != tracked[place].shape()) return false;
    Tensor& moved = inputs[made.wrt[place]] = tracked[place].copy();
    const double* slope = gradient.floats().data();
    for (double& x : moved.writable_floats()) {
      // Equal values move alike, so ties stay ties and zeros stay zeros.
      const double direction = x == 0 ? 0 : signed_unit(random_bits(1, std::bit_cast<std::uint64_t>(x)), 12);
      x += step * direction;
      gap += *slope * direction;
      size += std::abs(*slope++ * direction);
    }
  }
  const Tensors tracked_nearby = order == 2 ? track_inputs(made, inputs) : Tensors();
  const Tensors nearby = evaluate_at(made, order, inputs, tracked_nearby);
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    const double* before = outputs[k].floats().data();
    const double* after = nearby[k].floats().data();
    for (const double weight : dys[k].floats()) {
      if (*after != *before) gap -= weight * (*after - *before) / step;
      if (std::isfinite(*before)) size += std::abs(*before);
      ++before, ++after;
    }
  }
  return std::abs(gap) <= 1e-6 * size;
}

void check_fully(Case made, int order) {
  BuiltinTarget target;
  made.name = made.op_label() + "/fuzzed";
  const Outcome outcome =
      check(made, target, {.order = order, .thorough = false, .deadline = from_now(most_check_time)});
  if (outcome.verdict != Verdict::fail) return;
  const Finding& finding = outcome.findings[0];
  if (finding.error != ErrorKind::limit_exceeded)
    fail_oracle(made, fmt::format("{}: {}", name_of(finding.kind), finding.message));
}

void fuzz_one(Bytes input) {
  const std::optional<Decoded> decoded = decode_choices(input, ops(), usual_element_limit);
  if (!decoded) {
    // libFuzzer gives up unless its first input, too short to be a case, reaches instrumented code.
    normalise_axis(0, 1, "axis");
    return;
  }
  print_spec_if_asked(decoded->made);
  const Case& made = decoded->made;
  try {
    if (made.expect.error) {
      run_reference(made, made.inputs);
      fail_oracle(made, "a bad index was accepted");
    }
    const int order = decoded->spare >= 248 ? 2 : 1;
    if (!agrees_at_a_glance(made, order)) check_fully(made, order);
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
  gradcheck::Random random(seed);
  return gradcheck::mutate_choices(data, size, capacity, random, gradcheck::ops(), gradcheck::reach_odds);
}
