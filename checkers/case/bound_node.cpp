#include "checkers/case/bound_node.h"

#include <set>

#include "checkers/case/spellings.h"

namespace gradcheck {

Node bound_to(Node node, const Op& op, const Json& json, const std::string& prefix) {
  const Signature& signature = op.signature;
  node.op = op.name();
  node.reference = &op;
  std::vector<std::string> names;
  for (Node::Argument& argument : node.arguments)
    names.push_back(argument.parameter = canonical_input(signature, argument.parameter));
  try {
    require(std::set(names.begin(), names.end()).size() == names.size(),
            "one input is given in two spellings");
    signature.require_inputs(names);
  } catch (const OpError& error) {
    json.at("inputs").fail(prefix + "inputs", error.what());
  }
  std::sort(node.arguments.begin(), node.arguments.end(),
            [&](const Node::Argument& a, const Node::Argument& b) {
              return signature.position(a.parameter) < signature.position(b.parameter);
            });
  try {
    Attributes respelt;
    for (const auto& attribute : node.attributes) {
      const std::string name = canonical_attribute(signature, attribute.first);
      require(respelt.emplace(name, canonical_value(name, attribute.second)).second,
              "'{}' is given in two spellings", name);
    }
    node.attributes = signature.complete(std::move(respelt));
  } catch (const OpError& error) {
    (json.find("attrs") != nullptr ? json.at("attrs") : json).fail(prefix + "attrs", error.what());
  }
  return node;
}

}  // namespace gradcheck
