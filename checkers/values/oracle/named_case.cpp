#include "checkers/values/oracle/named_case.h"

#include "checkers/case/spellings.h"
#include "checkers/io/input_error.h"

namespace gradcheck {
namespace {

/// The op's own call, or for a graph one that takes every input by its name.
Node call_like(const Case& checked, const std::string& name) {
  Node node = checked.nodes.size() == 1 ? checked.nodes[0] : Node();
  for (int slot = 0; checked.nodes.size() > 1 && slot < std::ssize(checked.inputs); ++slot)
    node.arguments.push_back({checked.input_names[slot], slot});
  node.op = name;
  return node;
}

/// Inputs go by name if the op knows all the names, and otherwise in the order in which they are written.
Node bound_to_catalogue(Node node, const Op& op) {
  const Signature& signature = op.signature;
  Attributes attributes;
  for (const auto& attribute : node.attributes) {
    const std::string name = canonical_attribute(signature, attribute.first);
    if (!node.is_default(attribute.first) || signature.option(name) != nullptr)
      attributes.emplace(name, canonical_value(name, attribute.second));
  }
  const bool by_name = std::ranges::all_of(node.arguments, [&](const Node::Argument& argument) {
    return signature.position(canonical_input(signature, argument.parameter)).has_value();
  });
  std::vector<std::string> names;
  for (Node::Argument& argument : node.arguments) {
    if (by_name) {
      argument.parameter = canonical_input(signature, argument.parameter);
    } else if (signature.variadic) {
      argument.parameter = fmt::format("x{}", names.size());
    } else if (names.size() < signature.inputs.size()) {
      argument.parameter = signature.inputs[names.size()].name;
    }
    names.push_back(argument.parameter);
  }
  require(signature.variadic || names.size() <= signature.inputs.size(), "the case has {} inputs",
          names.size());
  signature.require_inputs(names);
  std::ranges::sort(node.arguments, {},
                    [&](const Node::Argument& a) { return signature.position(a.parameter); });
  node.attributes = signature.complete(std::move(attributes));
  node.op = op.name();
  node.reference = &op;
  return node;
}

}  // namespace

NamedCase find_named_case(const Case& checked, const TargetInfo& info, const std::string& key,
                          const std::string& name) {
  using Home = NamedCase::Home;
  NamedCase found{Home::target, checked};
  Case& called = found.called;
  called.nodes = {call_like(checked, name)};
  called.expect = {};
  called.dys.reset();
  called.layouts = {};
  called.accuracy = called.tolerance = 0;
  called.is_wrt_given = true;
  // The op's names would match nothing here.
  if (key == "surrogate" || !checked.stops.empty()) called.stops = {"all"};
  // It gets copies, and is not the one under test.
  called.overwrites.insert(called.input_names.begin(), called.input_names.end());
  called.overwrites.insert("dy");

  const Op* const op = find_op_by_any_spelling(name);
  const bool is_other_users_op = info.is_users_own(name) && name != checked.op_label();
  if (is_other_users_op) return found;
  if (name == "identity") {
    found.home = Home::identity;
  } else if (op != nullptr) {
    try {
      called.nodes[0] = bound_to_catalogue(called.nodes[0], *op);
    } catch (const OpError& error) {
      throw InputError(fmt::format("the catalogue's {} does not take the case's arguments: {}",
                                   op->signature.text, error.what()),
                       checked.line, key, checked.file);
    }
    found.home = Home::catalogue;
  } else if (!info.ops.contains(name)) {
    std::vector<std::string_view> known{"identity"};
    for (const auto& entry : info.ops) known.push_back(entry.first);
    throw InputError(fmt::format("neither {} nor the catalogue has an op '{}'{}", info.name, name,
                                 did_you_mean(name, known)),
                     checked.line, key, checked.file);
  }
  return found;
}

}  // namespace gradcheck
