#include "fuzz/features.h"

#include <cmath>

#include "checkers/case/reference.h"

namespace gradcheck {
namespace {

bool has_negative(const Attribute& attribute) {
  if (const auto* list = attribute.as<Attribute::List>()) return std::ranges::any_of(*list, has_negative);
  return attribute.as<Index>() != nullptr && *attribute.as<Index>() < 0;
}

void add_attribute_features(const Node& node, Features& features) {
  for (const auto& attribute : node.attributes) {
    if (node.is_default(attribute.first)) continue;
    const auto* text = attribute.second.as<std::string>();
    const auto* list = attribute.second.as<Attribute::List>();
    const bool is_choice = text != nullptr && text->find("->") == std::string::npos;
    features.emplace(Trait::attribute, attribute.first);
    if (is_choice) features.emplace(Trait::attribute_value, attribute.first + "=" + *text);
    if (list != nullptr && list->empty()) features.emplace(Trait::attribute_value, attribute.first + "=none");
    if (list != nullptr && attribute.first == "shape" && std::ranges::count(*list, Attribute(0)) > 0)
      features.insert(Trait::empty);
    if (has_negative(attribute.second)) features.emplace(Trait::negative_attribute, attribute.first);
  }
}

void add_float_features(const Case& described, Features& features) {
  std::vector<double> values;
  for (const int input : described.float_inputs()) {
    const Tensor& tensor = described.inputs[input];
    if (tensor.dtype() != DType::float64)
      features.emplace(Trait::dtype, std::string(name_of(tensor.dtype())));
    std::ranges::copy_if(tensor.floats(), std::back_inserter(values),
                         [](double v) { return !std::isnan(v); });
  }
  std::sort(values.begin(), values.end());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] == 0) features.insert(Trait::zeros);
    if (std::abs(values[i]) > 50) features.insert(Trait::extreme);
    if (i > 0 && values[i] == values[i - 1] && values[i] != 0) features.insert(Trait::ties);
  }
  if (std::ranges::count(values, 0.0) > 1) features.insert(Trait::several_zeros);
}

void add_index_features(const Case& described, const ValueRules& rules, Features& features) {
  for (std::size_t i = 0; i < described.inputs.size(); ++i) {
    const Tensor& tensor = described.inputs[i];
    if (!is_integer(tensor.dtype())) continue;
    if (tensor.dtype() == DType::int64) features.insert(Trait::int64);
    const Index depth = rules[i].bounds ? std::max(rules[i].bounds->rank(), 1) : 1;
    std::set<std::vector<Index>> seen;
    for (Index at = 0; at + depth <= tensor.size() && !features.contains(Trait::repeats); at += depth) {
      if (!seen.emplace(&tensor.integers()[at], &tensor.integers()[at] + depth).second)
        features.insert(Trait::repeats);
    }
    for (const Index value : tensor.integers()) {
      if (value < 0) features.insert(Trait::negative_index);
      if (!fits(value, DType::int32)) features.insert(Trait::huge_index);
    }
  }
}

void add_pattern_features(const SparsePattern& pattern, Features& features) {
  features.emplace(Trait::pattern, std::string(name_of(pattern.format)));
  if (pattern.has_repeats()) features.insert(Trait::repeats);
  if (!pattern.is_sorted() && !pattern.is_compressed()) features.emplace(Trait::pattern, "unsorted");
  if (pattern.batch_dims > 0) features.emplace(Trait::pattern, "batched");
  if (pattern.width() < pattern.shape.rank()) features.emplace(Trait::pattern, "hybrid");
  if (pattern.indices.dtype() == DType::int32) features.emplace(Trait::pattern, "int32");
  if (pattern.flaw()) features.insert(Trait::bad_index);
}

std::string label_of(Trait trait, const std::string& detail) {
  switch (trait) {
    case Trait::pattern:
    case Trait::dtype: return detail;
    case Trait::negative_index: return "negative_index";
    case Trait::huge_index: return "huge_index";
    case Trait::negative_attribute: return "negative_" + detail;
    case Trait::attribute:
    case Trait::attribute_value: return "@" + detail;
    case Trait::empty_tensor: return "@empty_" + detail;
    case Trait::size_one: return "@size_one";
    case Trait::high_rank: return "@high_rank";
    case Trait::int64: return "@int64";
    case Trait::several_zeros: return "@several_zeros";
    case Trait::rejected: return "@rejected";
    default: return std::string(case_classes[static_cast<std::size_t>(trait)]);
  }
}

}  // namespace

Feature::Feature(Trait kind, const std::string& detail) : trait(kind), label(label_of(kind, detail)) {}

Features features_of(const Case& described) {
  Features features;
  ValueRules rules(described.inputs.size());
  Tensors tensors = described.inputs;
  try {
    rules = input_rules(described);
    if (described.has_reference())
      std::ranges::copy(run_reference(described, described.inputs, IndexMode::drop),
                        std::back_inserter(tensors));
  } catch (const OpError&) {
    features.insert(Trait::rejected);
  }
  if (std::ranges::any_of(tensors, [](const Tensor& tensor) { return tensor.size() == 0; }))
    features.insert(Trait::empty);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].size() == 0)
      features.emplace(Trait::empty_tensor, std::to_string(std::min(i, described.inputs.size())));
  }
  for (std::size_t i = 0; i < described.inputs.size(); ++i) {
    const SparsePattern* const pattern = described.pattern_of(i);
    const Shape& shape = pattern != nullptr ? pattern->shape : described.inputs[i].shape();
    if (pattern != nullptr) add_pattern_features(*pattern, features);
    if (shape.rank() == 0) features.insert(Trait::scalar);
    if (shape.rank() > 3) features.insert(Trait::high_rank);
    if (std::ranges::count(shape, 1) > 0) features.insert(Trait::size_one);
    if (std::ranges::any_of(shape, [](Index size) { return size >= 7; })) features.insert(Trait::long_axis);
  }
  for (const Node& node : described.nodes) add_attribute_features(node, features);
  add_float_features(described, features);
  add_index_features(described, rules, features);
  const Op* const op = described.nodes[0].reference;
  if (op != nullptr && described.inputs.size() > 1 &&
      (op->family == "elementwise" || op->name() == "matmul")) {
    const auto batch = [&](const Tensor& t) {
      return t.shape().before(op->family == "elementwise" ? t.rank() : std::max(t.rank() - 2, 0));
    };
    if (std::ranges::any_of(described.inputs,
                            [&](const Tensor& t) { return batch(t) != batch(described.inputs[0]); }))
      features.insert(Trait::broadcast);
  }
  if (described.crashes_only && !described.far && !described.flawed_pattern())
    features.insert(Trait::extreme);
  if (described.expect.error || described.broken_index_rule()) features.insert(Trait::bad_index);
  if (described.nodes.size() > 1) features.insert(Trait::graph);
  if (!described.layouts.all_contiguous()) features.insert(Trait::layout);
  return features;
}

}  // namespace gradcheck
