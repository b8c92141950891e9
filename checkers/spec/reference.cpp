#include "checkers/spec/reference.h"

namespace gradcheck {

Tensors arguments_of(const Node& node, const Tensors& slots) {
  Tensors arguments;
  arguments.reserve(node.arguments.size());
  for (const Node::Argument& argument : node.arguments) arguments.push_back(slots[argument.slot]);
  return arguments;
}

Tensors run_node(const Node& node, Tensors& slots, IndexMode mode) {
  const Tensors arguments = arguments_of(node, slots);
  Tensors outputs = node.reference->run(Call(node.reference->signature, arguments, node.attributes, mode));
  if (!node.outs.empty()) {
    require(node.outs.size() == outputs.size(), "there are {} outputs, but \"out\" names {}", outputs.size(),
            node.outs.size());
    slots.insert(slots.end(), outputs.begin(), outputs.end());
  }
  return outputs;
}

Tensors run_reference(const Case& checked, Tensors inputs, IndexMode mode) {
  Tensors outputs;
  for (const Node& node : checked.nodes) outputs = run_node(node, inputs, mode);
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
