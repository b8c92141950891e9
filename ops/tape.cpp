#include "ops/tape.h"

#include <memory_resource>
#include <unordered_map>

#include "ops/error.h"
#include "ops/kernels/arithmetic.h"
#include "ops/kernels/rows.h"
#include "ops/kernels/views.h"

namespace gradcheck {
namespace {

thread_local bool recording = true;

class RecordingScope {
 public:
  explicit RecordingScope(bool on) : outer_(std::exchange(recording, on)) {}
  ~RecordingScope() { recording = outer_; }
  RecordingScope(const RecordingScope&) = delete;
  RecordingScope& operator=(const RecordingScope&) = delete;

 private:
  bool outer_;
};

Gradient add_gradients(const Gradient& a, const Gradient& b) {
  if (!a.is_sparse() || !b.is_sparse() || a.width != b.width) return a.dense() + b.dense();
  // Two lookups in one table stay sparse.
  Tensor rows = Tensor::uninitialised({a.rows.size() + b.rows.size()}, DType::int64);
  std::ranges::copy(b.rows.integers(),
                    std::ranges::copy(a.rows.integers(), rows.writable_integers().begin()).out);
  const Tensors parts{reshape(a.values, {a.values.size()}), reshape(b.values, {b.values.size()})};
  return {concatenate(parts, 0), rows, a.width, a.shape};
}

void accumulate(Gradient& sum, Gradient term) { sum = sum ? add_gradients(sum, term) : std::move(term); }

struct Slot {
  bool wanted = false;  ///< One of the inputs asked for.
  bool needed = false;  ///< Wanted, or computed from something that is.
  bool visited = false;
  Gradient sum;
};

using Slots = std::pmr::unordered_map<const Origin*, Slot>;

/// The tensors that lead from a wanted input to an output, each after all that it is made from.
std::pmr::vector<const Tensor*> topological_order(const Tensors& outputs, Slots& slots) {
  std::pmr::vector<const Tensor*> order(slots.get_allocator());
  std::pmr::vector<std::pair<const Tensor*, bool>> stack(slots.get_allocator());
  constexpr std::size_t typical_kernels = 16;
  order.reserve(typical_kernels);
  stack.reserve(typical_kernels);
  for (const Tensor& output : outputs) {
    if (output.origin()) stack.emplace_back(&output, false);
  }
  while (!stack.empty()) {
    const auto [tensor, inputs_done] = stack.back();
    stack.pop_back();
    Slot& slot = slots[tensor->origin().get()];
    if (!inputs_done && std::exchange(slot.visited, true)) continue;
    if (!inputs_done) stack.emplace_back(tensor, true);
    for (const Tensor& input : tensor->origin()->inputs()) {
      if (!input.origin()) continue;
      if (inputs_done) {
        slot.needed = slot.needed || slots[input.origin().get()].needed;
      } else {
        stack.emplace_back(&input, false);
      }
    }
    if (inputs_done && slot.needed && !slot.wanted) order.push_back(tensor);
  }
  return order;
}

}  // namespace

Tensor Gradient::dense() const { return is_sparse() ? segment_sum_rows(values, rows, width, shape) : values; }

Tensor track(const Tensor& x) {
  require(x.is_float(), "a tensor of {} has no gradient", name_of(x.dtype()));
  Tensor leaf = x.detached();
  leaf.set_origin(std::make_shared<Origin>());
  return leaf;
}

bool is_recording() { return recording; }

Gradients backward(const Tensors& outputs, const Tensors& dys, const Tensors& inputs, Differentiable again) {
  require(dys.size() == outputs.size(), "{} upstream gradients for {} outputs", dys.size(), outputs.size());
  const RecordingScope scope(again == Differentiable::yes);
  // For a small op, allocating this bookkeeping would cost more than the kernels.
  std::array<std::byte, 8192> room;
  std::pmr::monotonic_buffer_resource memory(room.data(), room.size());
  Slots slots(&memory);
  for (const Tensor& input : inputs) {
    require(input.origin() != nullptr, "a gradient was asked for a tensor that is not tracked");
    Slot& slot = slots[input.origin().get()];
    slot.wanted = slot.needed = true;
  }
  const std::pmr::vector<const Tensor*> order = topological_order(outputs, slots);
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (!dys[k]) continue;
    require(outputs[k].is_float(), "output {} is of {} and has no gradient", k, name_of(outputs[k].dtype()));
    require(dys[k].shape() == outputs[k].shape(), "dy has shape {}, but the output has {}", dys[k].shape(),
            outputs[k].shape());
    if (!outputs[k].origin()) continue;
    accumulate(slots[outputs[k].origin().get()].sum, dys[k]);
  }
  for (auto at = order.rbegin(); at != order.rend(); ++at) {
    const Origin& origin = *(*at)->origin();
    Gradient& sum = slots[&origin].sum;
    if (!sum) continue;
    const Tensor dy = Gradient(std::move(sum)).dense();  // Moved, so that it is freed on the way back.
    const std::span<const Tensor> x = origin.inputs();
    for (int i = 0; i < std::ssize(x); ++i) {
      if (!x[i].origin()) continue;
      Slot& slot = slots[x[i].origin().get()];
      if (slot.needed) accumulate(slot.sum, origin.pullback({i, x, **at, dy}));
    }
  }
  Gradients gradients;
  gradients.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    const Gradient& sum = slots[input.origin().get()].sum;
    gradients.push_back(sum ? sum : Gradient(Tensor::zeros(input.shape())));
  }
  return gradients;
}

Tensors push_forward(const Tensors& outputs, const Tensors& inputs, const Tensors& tangents) {
  // A pullback is linear in dy, so its own pullback is its transpose.
  Tensors dys;
  Tensors tracked;
  for (const Tensor& output : outputs) {
    dys.push_back(output.is_float() ? track(Tensor::zeros(output.shape())) : Tensor());
    if (output.is_float()) tracked.push_back(dys.back());
  }
  Tensors gradients;
  for (const Gradient& gradient : backward(outputs, dys, inputs, Differentiable::yes))
    gradients.push_back(gradient.dense());
  const Gradients moves = backward(gradients, tangents, tracked);
  auto move = moves.begin();
  Tensors results;
  for (const Tensor& output : outputs) results.push_back(output.is_float() ? (move++)->dense() : Tensor());
  return results;
}

}  // namespace gradcheck
