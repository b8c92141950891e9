#include "checkers/case/generator.h"

#include <cmath>

#include "checkers/case/pattern_draws.h"
#include "checkers/case/reference.h"
#include "checkers/error_model.h"

namespace gradcheck {
namespace {

constexpr Index two_to_the_32 = Index{1} << 32;
constexpr Index most_generated_elements = 300'000;

void collect_integers(Attribute& attribute, std::vector<Index*>& found) {
  if (auto* integer = std::get_if<Index>(&attribute.value)) found.push_back(integer);
  if (auto* list = std::get_if<Attribute::List>(&attribute.value)) {
    for (Attribute& item : *list) collect_integers(item, found);
  }
}

/// `slice` has its indices in attributes.
bool plant_bad_window(Case& spoiled, Draw& draw) {
  Node& node = spoiled.nodes[0];
  if (spoiled.nodes.size() > 1 || !node.attributes.contains("begin") || !node.attributes.contains("size"))
    return false;
  std::vector<Index*> begins;
  std::vector<Index*> sizes;
  collect_integers(node.attributes["begin"], begins);
  collect_integers(node.attributes["size"], sizes);
  if (sizes.empty()) return false;
  const int axis = draw.small(0, static_cast<int>(sizes.size()) - 1);
  *sizes[axis] = spoiled.inputs[0].shape()[axis] - *begins[axis] + draw.between(1, 2);
  return true;
}

bool spoil_index(Tensor& indices, const ValueRule& rule, Draw& draw) {
  const Shape& bounds = *rule.bounds;
  const Index position = draw.below(indices.size());
  const int axis = static_cast<int>(position % bounds.rank());
  const Index size = bounds[axis];
  Tensor spoiled = indices.copy();
  Index* const value = &spoiled.writable_integers()[position];
  const Index kind = draw.below(12);
  if (kind == 11 && axis > 0 && value[-1] > 0) {
    // The flat offset stays the same, and in range.
    --value[-1];
    *value += size;
  } else {
    const std::array<Index, 12> bad{size,      -1,        size + 1,  -size - 1, *value + two_to_the_32,
                                    INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, *value - two_to_the_32,
                                    -1,        size};
    *value = bad[kind];
  }
  if (*value < 0 ? rule.may_be_negative || rule.starts_at_zero : !rule.checked) return false;
  if (!fits(*value, spoiled.dtype())) spoiled = spoiled.converted_to(DType::int64);
  if (rule.sorted) std::ranges::sort(spoiled.writable_integers());
  indices = spoiled;
  return true;
}

/// For an op outside the catalogue, only the spec says what an index is.
bool spoil_declared_index(Case& spoiled, Draw& draw) {
  std::vector<int> candidates;
  for (const auto& rule : spoiled.index_rules) {
    if (spoiled.inputs[rule.first].size() > 0 && rule.second.takes_bad_values())
      candidates.push_back(rule.first);
  }
  if (candidates.empty()) return false;
  const int input = candidates[draw.below(std::ssize(candidates))];
  return spoil_one(spoiled.inputs[input], spoiled.index_rules.at(input), draw);
}

/// Sends all but a few of the indices to one place.
void crowd_indices(Tensor& indices, const ValueRule& rule, Draw& draw) {
  const Index depth = rule.bounds->rank();
  const std::span<Index> values = indices.writable_integers();
  const bool spares_some = draw.one_in(2);
  for (Index at = depth; depth > 0 && at + depth <= indices.size(); at += depth) {
    if (!spares_some || !draw.one_in(32)) std::copy_n(values.begin(), depth, values.begin() + at);
  }
  if (rule.sorted) std::ranges::sort(values);
}

/// A long axis shows little unless an index reaches its end.
void point_at_the_end(Tensor& indices, const Shape& bounds) {
  if (indices.size() < bounds.rank() || std::ranges::count(bounds, 0) > 0) return;
  std::ranges::transform(bounds, indices.writable_integers().last(bounds.rank()).begin(),
                         [](Index size) { return size - 1; });
}

Node make_node(std::string_view op, std::vector<Node::Argument> arguments, Attributes attributes = {}) {
  const Op* const reference = find_op(op);
  return {reference->name(),
          reference,
          std::move(arguments),
          reference->signature.complete(std::move(attributes)),
          {}};
}

/// A node that takes any float tensor.
Node generic_node(int slot, Draw& draw, bool keep_shape) {
  const Index kind = draw.below(keep_shape ? 3 : 6);
  if (kind == 0) return make_node("mul", {{"a", slot}, {"b", slot}});
  if (kind == 1) return make_node("add", {{"a", slot}, {"b", slot}});
  return make_node(std::array{"neg", "reduce_sum", "transpose", "sin"}[kind - 2], {{"x", slot}});
}

}  // namespace

Case generate_case(const Op& op, Draw& draw, bool edges, Reach reach) {
  Sketch sketch(draw, op.signature, edges, reach);
  op.generate(sketch);
  // A fuzzer's bytes would be spent long before the last index of a long axis.
  std::optional<Draw> seeded;
  if (reach != Reach::usual) {
    seeded.emplace(draw.seed());
    for (const Tensor& input : sketch.inputs) {
      if (input.size() > most_generated_elements)
        reject(ErrorKind::limit_exceeded, "an input of shape {} is too large to be worth a check",
               input.shape());
    }
  }
  Case made;
  Node& node = made.nodes.emplace_back();
  node.op = op.name();
  node.reference = &op;
  node.attributes = op.signature.complete(std::move(sketch.attributes));
  const ValueRules rules = op.value_rules(Call(op.signature, sketch.inputs, node.attributes));
  made.inputs = std::move(sketch.inputs);
  made.input_names.reserve(rules.size());
  node.arguments.reserve(rules.size());
  for (int i = 0; i < std::ssize(rules); ++i) {
    made.input_names.push_back(op.signature.variadic ? fmt::format("x{}", i) : op.signature.inputs[i].name);
    made.inputs[i] = generate_values(made.inputs[i], rules[i], sketch.style, seeded ? *seeded : draw);
    if (reach == Reach::many_repeats && rules[i].bounds && !rules[i].distinct)
      crowd_indices(made.inputs[i], rules[i], *seeded);
    if (reach == Reach::long_axis && rules[i].bounds && !rules[i].distinct && !rules[i].starts_at_zero)
      point_at_the_end(made.inputs[i], *rules[i].bounds);
    node.arguments.push_back({made.input_names.back(), i});
  }
  made.wrt = sketch.wrt.empty() ? made.float_inputs() : sketch.wrt;
  return made;
}

bool plant_bad_index(Case& spoiled, Draw& draw) {
  const auto is_sparse = [](const auto& named) { return named.second.pattern != nullptr; };
  if (std::ranges::any_of(spoiled.traits, is_sparse) && (spoiled.index_rules.empty() || draw.one_in(2)) &&
      spoil_pattern(spoiled, draw))
    return true;
  const ValueRules rules = input_rules(spoiled);
  std::vector<int> candidates;
  for (int i = 0; i < std::ssize(rules); ++i) {
    if (rules[i].bounds && rules[i].bounds->rank() > 0 && spoiled.inputs[i].size() > 0 &&
        (!spoiled.index_rules.contains(i) || spoiled.index_rules.at(i).takes_bad_values()))
      candidates.push_back(i);
  }
  if (candidates.empty() && !spoiled.has_reference()) {
    if (!spoil_declared_index(spoiled, draw)) return false;
  } else if (candidates.empty()) {
    if (!plant_bad_window(spoiled, draw)) return false;
  } else {
    const int input = candidates[draw.below(std::ssize(candidates))];
    if (!spoil_index(spoiled.inputs[input], rules[input], draw)) return false;
    // Most kernels take one integer type for all their index inputs.
    for (Tensor& other : spoiled.inputs) {
      if (other.dtype() == DType::int32 && spoiled.inputs[input].dtype() == DType::int64)
        other = other.converted_to(DType::int64);
    }
  }
  spoiled.expect = {};
  spoiled.expect.error = ErrorKind::index_out_of_range;
  return true;
}

bool plant_bad_attribute(Case& spoiled, Draw& draw) {
  std::vector<Index*> integers;
  for (auto& attribute : spoiled.nodes[0].attributes) collect_integers(attribute.second, integers);
  if (integers.empty()) return false;
  Index& value = *integers[draw.below(std::ssize(integers))];
  value = draw.pick<Index>({value + 1, value - 1, 0, -1, -2, 17, -17, INT32_MAX, INT32_MIN, two_to_the_32,
                            INT64_MAX / 2, INT64_MAX, INT64_MIN});
  return true;
}

void grow_graph(Case& grown, Draw& draw) {
  const Tensors outputs = run_reference(grown, grown.inputs);
  const bool can_follow = outputs.size() == 1 && std::ranges::all_of(outputs[0].floats(), [](double v) {
                            return std::abs(v) < 1e3;
                          });
  const ValueRules rules = input_rules(grown);
  int next_slot = static_cast<int>(grown.inputs.size());
  const int input = grown.wrt[draw.below(std::ssize(grown.wrt))];
  // Only an input that may hold any value can come from another node.
  if (rules[input].input.empty() && (!can_follow || draw.one_in(2))) {
    grown.nodes[0].arguments[input].slot = next_slot++;
    grown.nodes.insert(grown.nodes.begin(), generic_node(input, draw, true));
    grown.nodes[0].outs = {"before"};
  }
  if (can_follow) {
    grown.nodes.back().outs = {"result"};
    grown.nodes.push_back(generic_node(next_slot, draw, false));
  }
}

void allow_for_long_sums(Case& made) {
  for (const Tensor& input : made.inputs) {
    const Index longest = input.is_float() ? model::long_sum : model::long_sum_of_repeats;
    if (made.precision() == DType::float64 ||
        std::ranges::none_of(input.shape(), [&](Index size) { return size > longest; }))
      continue;
    made.accuracy = std::max(made.accuracy, static_cast<double>(input.size()) *
                                                model::roundings_for_each_term * epsilon(DType::float32));
  }
}

void convert_floats(Case& converted, DType dtype) {
  converted.is_dtype_given = true;
  for (Tensor& input : converted.inputs) {
    if (input.is_float()) input = input.converted_to(dtype);
  }
}

}  // namespace gradcheck
