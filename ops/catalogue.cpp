#include "ops/catalogue.h"

#include <unordered_map>

#include "ops/families/families.h"

namespace gradcheck {

ValueRules Op::value_rules(const Call& call) const {
  ValueRules rules(call.inputs().size());
  if (!values) return rules;
  for (const ValueRule& rule : values(call)) {
    if (const std::optional<int> place = signature.position(rule.input)) rules[*place] = rule;
  }
  return rules;
}

const std::vector<Op>& catalogue() {
  static const std::vector<Op> ops = [] {
    std::vector<Op> all;
    const auto add = [&](std::string_view family, Family declared) {
      for (OpDeclaration& op : declared) all.emplace_back(std::move(op), family);
    };
    add("index", index_ops());
    add("segment", segment_ops());
    add("sparse", sparse_ops());
    add("shape", shape_ops());
    add("reduce", reduce_ops());
    add("elementwise", elementwise_ops());
    add("linalg", linalg_ops());
    add("nn", nn_ops());
    return all;
  }();
  return ops;
}

const Op* find_op(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Op*> table;
    for (const Op& op : catalogue()) table.emplace(op.name(), &op);
    return table;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

}  // namespace gradcheck
