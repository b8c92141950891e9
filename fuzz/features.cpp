#include "fuzz/features.h"

#include <cmath>

#include "checkers/spec/reference.h"
#include "checkers/spec/spellings.h"
#include "ops/random.h"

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
    features.insert("@" + attribute.first);
    if (is_choice) features.insert("@" + attribute.first + "=" + *text);
    if (list != nullptr && list->empty()) features.insert("@" + attribute.first + "=none");
    if (list != nullptr && attribute.first == "shape" && std::ranges::count(*list, Attribute(0)) > 0)
      features.insert("empty");
    if (has_negative(attribute.second)) features.insert("negative_" + attribute.first);
  }
}

void add_float_features(const Case& described, Features& features) {
  std::vector<double> values;
  for (const int input : described.float_inputs()) {
    const Tensor& tensor = described.inputs[input];
    if (tensor.dtype() != DType::float64) features.emplace(name_of(tensor.dtype()));
    std::ranges::copy_if(tensor.floats(), std::back_inserter(values),
                         [](double v) { return !std::isnan(v); });
  }
  std::sort(values.begin(), values.end());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] == 0) features.insert("zeros");
    if (std::abs(values[i]) > 50) features.insert("extreme");
    if (i > 0 && values[i] == values[i - 1] && values[i] != 0) features.insert("ties");
  }
  if (std::ranges::count(values, 0.0) > 1) features.insert("@several_zeros");
}

void add_index_features(const Case& described, const ValueRules& rules, Features& features) {
  for (std::size_t i = 0; i < described.inputs.size(); ++i) {
    const Tensor& tensor = described.inputs[i];
    if (!is_integer(tensor.dtype())) continue;
    if (tensor.dtype() == DType::int64) features.insert("@int64");
    const Index depth = rules[i].bounds ? std::max(rules[i].bounds->rank(), 1) : 1;
    std::set<std::vector<Index>> seen;
    for (Index at = 0; at + depth <= tensor.size(); at += depth) {
      if (!seen.emplace(&tensor.integers()[at], &tensor.integers()[at] + depth).second)
        features.insert("repeats");
    }
    for (const Index value : tensor.integers()) {
      if (value < 0) features.insert("negative_index");
      if (!fits(value, DType::int32)) features.insert("huge_index");
    }
  }
}

bool is_loud(FindingKind kind) {
  return kind == FindingKind::missing_gradient || kind == FindingKind::gradient_throws ||
         kind == FindingKind::forward_throws;
}

/// Features that begin with @ steer the fuzzer, but seldom tell two faults apart.
bool is_incidental(const std::string& feature) {
  return feature.starts_with('@') || feature == "scalar" || feature == "broadcast";
}

}  // namespace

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
    features.insert("@rejected");
  }
  if (std::ranges::any_of(tensors, [](const Tensor& tensor) { return tensor.size() == 0; }))
    features.insert("empty");
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].size() == 0)
      features.insert(fmt::format("@empty_{}", std::min(i, described.inputs.size())));
  }
  for (const Tensor& input : described.inputs) {
    if (input.rank() == 0) features.insert("scalar");
    if (input.rank() > 3) features.insert("@high_rank");
    if (std::ranges::count(input.shape(), 1) > 0) features.insert("@size_one");
    if (std::ranges::any_of(input.shape(), [](Index size) { return size >= 7; })) features.insert("long");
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
      features.insert("broadcast");
  }
  if (described.expect.error) features.insert("bad_index");
  if (described.nodes.size() > 1) features.insert("graph");
  if (!described.layouts.all_contiguous()) features.insert("layout");
  return features;
}

std::string symptom_of(const Finding& finding) {
  std::string symptom = fmt::format("{} at order {}", name_of(finding.kind), finding.order);
  if (finding.kind == FindingKind::accepted_bad_index)
    return symptom + (finding.witness && finding.witness->request.order > 0 ? " in backward" : "");
  if (finding.witness && finding.witness->terms.size() > 1) return symptom + " at a tie";
  if (!is_loud(finding.kind) && finding.kind != FindingKind::crash) return symptom;
  // Words only, from outside brackets and braces: what is left once the sizes and dtypes are gone.
  constexpr std::size_t enough = 110;
  int depth = 0;
  std::string word;
  for (const char c : finding.message + " ") {
    depth =
        std::max(0, depth + static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}'));
    if (depth == 0 && (std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_')) {
      word += c;
      continue;
    }
    const bool is_plain = word.size() > 1 && word.find_first_of("0123456789") == std::string::npos &&
                          !parse_dtype(squashed(word)) && word != "NaN" && word != "undefined";
    if (is_plain && symptom.size() < enough) symptom += " " + word;
    word.clear();
  }
  return symptom;
}

Cause::Cause(const Case& shrunk, const Finding& finding)
    : op(shrunk.op_label()), kind(finding.kind), symptom(symptom_of(finding)), features(features_of(shrunk)) {
  // An error's message names its cause better than the case does.
  if (is_loud(kind) || kind == FindingKind::mutates_input) {
    std::erase_if(features, [&](const std::string& f) {
      return f != "empty" && (f != "negative_axis" || kind != FindingKind::forward_throws);
    });
  }
  // A bad index is one fault whichever way it is bad, unless it takes more than 32 bits.
  if (kind == FindingKind::accepted_bad_index)
    std::erase_if(features,
                  [](const std::string& feature) { return feature != "empty" && feature != "huge_index"; });
}

bool Cause::explains(const Cause& unshrunk) const {
  return op == unshrunk.op && symptom == unshrunk.symptom &&
         std::ranges::all_of(features, [&](const std::string& feature) {
           return feature == "@size_one" || unshrunk.features.contains(feature);
         });
}

bool Cause::is_same_as(const Cause& other) const {
  // An axis that a kernel misreads shows as garbage, an error or a crash, as the memory happens to lie.
  const auto misreads_axis = [](const Cause& c) {
    return c.features.contains("negative_axis") &&
           (c.kind == FindingKind::wrong_forward || c.kind == FindingKind::forward_throws ||
            c.kind == FindingKind::crash);
  };
  if (op == other.op && misreads_axis(*this) && misreads_axis(other)) return true;
  if (op != other.op || kind != other.kind) return false;
  const bool both_empty = features.contains("empty") && other.features.contains("empty");
  // An op that cannot cope with nothing says so in many ways.
  if (both_empty || (kind == FindingKind::missing_gradient && symptom == other.symptom)) return true;
  if (symptom != other.symptom) return false;
  if (is_loud(kind)) return true;
  // Zeros are ties too, and one negative bound often takes another.
  const auto coarse = [](const Features& all) {
    Features merged;
    for (const std::string& f : all)
      merged.insert(f == "zeros" ? "ties" : (f.starts_with("negative_") ? "negative" : f));
    return merged;
  };
  std::vector<std::string> differences;
  std::ranges::set_symmetric_difference(coarse(features), coarse(other.features),
                                        std::back_inserter(differences));
  const auto attributes = [](const Features& all) {
    Features names;
    std::ranges::copy_if(all, std::inserter(names, names.end()), [](const std::string& f) {
      return f.starts_with('@') && f.find('=') == std::string::npos && f != "@size_one" && f != "@int64" &&
             f != "@several_zeros" && f != "@high_rank";
    });
    return names;
  };
  // Faults that each need an attribute of their own are two faults.
  const Features mine = attributes(features);
  const Features theirs = attributes(other.features);
  return std::ranges::all_of(differences, is_incidental) &&
         (std::ranges::includes(mine, theirs) || std::ranges::includes(theirs, mine));
}

int Cause::rank() const {
  const bool is_unsafe = costs_a_worker(kind) || kind == FindingKind::accepted_bad_index;
  return (features.contains("empty") ? 3 : 0) + (is_loud(kind) ? 2 : static_cast<int>(is_unsafe));
}

std::string Cause::name() const {
  std::string label = fmt::format("{}/{}", op, name_of(kind));
  std::uint64_t hash = stable_hash(symptom, stable_hash(op));
  for (const std::string& feature : features) {
    if (!is_incidental(feature) && !parse_dtype(feature)) label += "-" + feature;
    hash = stable_hash(feature, hash);
  }
  return fmt::format("{}-{:06x}", label, hash >> 40);
}

}  // namespace gradcheck
