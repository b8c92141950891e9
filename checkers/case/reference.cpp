#include "checkers/case/reference.h"

namespace gradcheck {

namespace {

/// Whether the node's arguments are just the slots, in order, as for a single op.
bool takes_every_slot(const Node& node, const Tensors& slots) {
  int next = 0;
  return node.arguments.size() == slots.size() &&
         std::ranges::all_of(node.arguments,
                             [&](const Node::Argument& argument) { return argument.slot == next++; });
}

Tensors run_op(const Node& node, const Tensors& arguments, IndexMode mode) {
  return node.reference->run(Call(node.reference->signature, arguments, node.attributes, mode));
}

}  // namespace

Tensors arguments_of(const Node& node, const Tensors& slots) {
  Tensors arguments;
  arguments.reserve(node.arguments.size());
  for (const Node::Argument& argument : node.arguments) arguments.push_back(slots[argument.slot]);
  return arguments;
}

Tensors run_node(const Node& node, Tensors& slots, IndexMode mode) {
  Tensors outputs = run_op(node, arguments_of(node, slots), mode);
  if (!node.outs.empty()) {
    require(node.outs.size() == outputs.size(), "there are {} outputs, but \"out\" names {}", outputs.size(),
            node.outs.size());
    slots.insert(slots.end(), outputs.begin(), outputs.end());
  }
  return outputs;
}

Tensors run_reference(const Case& checked, const Tensors& inputs, IndexMode mode) {
  if (checked.nodes.size() == 1 && checked.nodes[0].outs.empty() &&
      takes_every_slot(checked.nodes[0], inputs))
    return run_op(checked.nodes[0], inputs, mode);
  Tensors slots = inputs;
  Tensors outputs;
  for (const Node& node : checked.nodes) outputs = run_node(node, slots, mode);
  return outputs;
}

ValueRules input_rules(const Case& checked) {
  ValueRules rules(checked.inputs.size());
  Tensors slots = checked.inputs;
  for (const Node& node : checked.nodes) {
    if (node.reference == nullptr) break;
    const Tensors arguments = arguments_of(node, slots);
    const ValueRules own =
        node.reference->value_rules(Call(node.reference->signature, arguments, node.attributes));
    for (std::size_t k = 0; k < own.size(); ++k) {
      const int slot = node.arguments[k].slot;
      if (slot < std::ssize(rules) && rules[slot].input.empty()) rules[slot] = own[k];
    }
    if (&node != &checked.nodes.back()) run_node(node, slots, IndexMode::drop);
  }
  return rules;
}

}  // namespace gradcheck
