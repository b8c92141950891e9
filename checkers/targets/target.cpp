#include "checkers/targets/target.h"

#include <cmath>

#include "checkers/case/generator.h"
#include "checkers/case/spellings.h"

namespace gradcheck {
namespace {

/// The dtype to stand in for one that the target lacks.
std::optional<DType> substitute(const Tensor& tensor, const std::vector<DType>& available) {
  const auto has = [&](DType dtype) { return std::ranges::find(available, dtype) != available.end(); };
  if (tensor.dtype() == DType::float64) {
    for (const DType narrower : {DType::float32, DType::float16, DType::bfloat16}) {
      if (has(narrower)) return narrower;
    }
  }
  if (tensor.dtype() == DType::int32 && has(DType::int64)) return DType::int64;
  if (tensor.dtype() == DType::int64 && has(DType::int32) &&
      std::ranges::all_of(tensor.integers(), [](Index v) { return fits(v, DType::int32); })) {
    return DType::int32;
  }
  return std::nullopt;
}

}  // namespace

bool TargetInfo::is_users_own(std::string_view op) const {
  const auto found = ops.find(op);
  return found != ops.end() && found->second.users_own;
}

bool TargetInfo::runs_users_op(const Case& checked) const {
  return std::ranges::any_of(checked.nodes, [&](const Node& node) { return is_users_own(node.op); });
}

bool TargetInfo::takes_bad_indices(const Case& checked) const {
  return std::ranges::all_of(checked.nodes, [&](const Node& node) {
    const auto op = ops.find(node.op);
    return op != ops.end() && std::ranges::count(op->second.negative_index, IndexPolicy::undefined) == 0 &&
           std::ranges::count(op->second.large_index, IndexPolicy::undefined) == 0;
  });
}

Later<Replies> Target::start(std::shared_ptr<const Plan> plan) {
  return [this, plan = std::move(plan)] {
    Replies replies;
    for (const Request& request : *plan) replies.push_back(run(request));
    return replies;
  };
}

Tensors edited(Tensors inputs, const Point& point) {
  for (const Edit& edit : point) {
    Tensor& input = inputs[edit.input];
    if (!edit.indices) {
      input = edit.values;
      continue;
    }
    input = input.copy();
    for (Index k = 0; k < edit.indices.size(); ++k)
      input.writable_floats()[edit.indices.integers()[k]] = edit.values.floats()[k];
  }
  return inputs;
}

void plant_bad_index_for(const TargetInfo& info, Case& spoiled, Draw& draw) {
  if (!spoiled.expect.error && info.takes_bad_indices(spoiled) && !adapt_to_target(spoiled, info))
    plant_bad_index(spoiled, draw);
}

std::optional<std::string> adapt_to_target(Case& adapted, const TargetInfo& info) {
  if (adapted.far && !info.reserves_rows) return "only a plugin can be given the last rows of a table";
  std::vector<DType> available = info.dtypes;
  for (const Node& node : adapted.nodes) {
    const auto op = info.ops.find(node.op);
    if (op == info.ops.end()) {
      std::vector<std::string_view> known;
      for (const auto& entry : info.ops) known.push_back(entry.first);
      return fmt::format("{} has no op '{}'{}", info.name, node.op,
                         find_op(node.op) != nullptr ? "" : did_you_mean(node.op, known));
    }
    // A plugin's float64 build serves as an oracle alone, and is never what is checked.
    if (info.widens && info.standalone_backward && !adapted.narrow_dtypes.empty()) continue;
    const std::vector<DType>& own = op->second.dtypes;
    std::erase_if(available,
                  [&](DType dtype) { return !own.empty() && std::ranges::find(own, dtype) == own.end(); });
  }
  std::optional<DType> rounded;
  for (std::size_t i = 0; i < adapted.inputs.size(); ++i) {
    Tensor& input = adapted.inputs[i];
    if (const SparsePattern* const pattern = adapted.pattern_of(i);
        pattern != nullptr && std::ranges::count(info.formats, pattern->format) == 0)
      return fmt::format("{} has no {} tensors", info.name, name_of(pattern->format));
    if (adapted.traits_of(i).is_complex) {
      const auto parts = std::ranges::lower_bound(info.complex_dtypes, input.dtype());
      if (parts == info.complex_dtypes.end())
        return fmt::format("{} has no complex numbers with parts of {}", info.name, name_of(input.dtype()));
      if (*parts != input.dtype())
        adapted.notes.push_back(
            fmt::format("complex inputs were rounded to {}, the target's widest", complex_name_of(*parts)));
      input = input.converted_to(*parts);
      continue;
    }
    if (std::ranges::find(available, input.dtype()) != available.end()) continue;
    const std::optional<DType> dtype = substitute(input, available);
    if (!dtype)
      return fmt::format("{} has no {} for {}", info.name, name_of(input.dtype()), adapted.op_label());
    if (input.is_float()) {
      rounded = dtype;
      const auto overflows = [&](double v) {
        return std::isfinite(v) && std::abs(v) > largest_finite(*dtype);
      };
      if (std::ranges::any_of(input.floats(), overflows))
        return fmt::format("{} has no float64, and the values overflow {}", info.name, name_of(*dtype));
    }
    input = input.converted_to(*dtype);
  }
  if (rounded)
    adapted.notes.push_back(
        fmt::format("float64 inputs were rounded to {}, the target's widest dtype", name_of(*rounded)));
  return std::nullopt;
}

}  // namespace gradcheck
