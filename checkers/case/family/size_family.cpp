#include "checkers/case/family/size_family.h"

#include <fmt/ranges.h>

#include <cmath>

#include "checkers/case/spellings.h"

namespace gradcheck {
namespace {

constexpr Index lowest_unlisted_size = 1;
constexpr Index highest_unlisted_size = 64;

SizeFamily::Dim read_dim(const std::string& name, const Json* json) {
  const std::string key = "dims." + name;
  SizeFamily::Dim dim{name, {}, json == nullptr || json->is_array()};
  Json::Array values{Json(lowest_unlisted_size, 0), Json(highest_unlisted_size, 0)};
  if (json != nullptr && json->is_object()) {
    const Json::Object& members = json->object(key);
    if (members.size() != 1 || squashed(members[0].first) != "oneof") json->allow_only({"one_of"}, key);
    values = (members.empty() ? json->at("one_of", key) : members[0].second).array(key + ".one_of");
    if (values.size() > max_listed_sizes)
      json->fail(key, fmt::format("the list is over the limit of {} sizes", max_listed_sizes));
    if (values.empty()) json->fail(key, "an empty list leaves the family with no member");
  } else if (json != nullptr) {
    values = dim.is_range ? json->array(key) : Json::Array{*json};
    if (dim.is_range && values.size() != 2)
      json->fail(key, R"(a size is [low, high], {"one_of": [...]}, or one number)");
  }
  for (const Json& value : values) {
    const SizeExpression& expression = dim.values.emplace_back(value, key);
    if (expression.names().empty() && expression.value({}) < 0) expression.fail("a size cannot be negative");
  }
  return dim;
}

std::optional<SizeOptions> options_of(const SizeFamily::Dim& dim, const Sizes& sizes) {
  if (dim.is_range) {
    const std::optional<Index> low = dim.values[0].evaluate(sizes);
    const std::optional<Index> high = dim.values[1].evaluate(sizes);
    if (!low || !high || *high < std::max<Index>(*low, 0)) return std::nullopt;
    return SizeOptions{std::max<Index>(*low, 0), *high};
  }
  std::vector<Index> values;
  for (const SizeExpression& expression : dim.values) {
    const std::optional<Index> value = expression.evaluate(sizes);
    if (value && *value >= 0) values.push_back(*value);
  }
  if (values.empty()) return std::nullopt;
  std::sort(values.begin(), values.end());
  return SizeOptions{values.front(), values.back(), std::move(values)};
}

/// Nothing if the tensor cannot exist.
std::optional<double> elements_of(const SizeFamily::Generated& tensor, const Sizes& sizes) {
  Shape shape;
  double elements = 1;
  for (const SizeExpression& axis : tensor.shape) {
    const Index size = axis.evaluate(sizes).value_or(-1);
    if (size < 0) return std::nullopt;
    shape.push_back(size);
    elements *= static_cast<double>(std::max<Index>(size, 1));
  }
  const Index bound = tensor.bound ? tensor.bound->evaluate(sizes).value_or(-1) : 0;
  if (bound < 0 || (tensor.bound && !tensor.has_data && !IndexRule{tensor.kind, bound}.admits(shape)))
    return std::nullopt;
  return std::ceil(elements * tensor.density.value_or(1));
}

bool has_size_name(const Json& json) {
  if (json.is_array()) return std::ranges::any_of(json.array(""), has_size_name);
  if (!json.is_text()) return false;
  return std::ranges::any_of(json.text(""), [](char c) { return is_size_name({&c, 1}); });
}

}  // namespace

Index SizeOptions::at_most(Index wish) const {
  if (listed.empty() || wish <= low) return std::clamp(wish, low, high);
  return *(std::upper_bound(listed.begin(), listed.end(), wish) - 1);
}

Index SizeOptions::at_least(Index wish) const {
  if (listed.empty() || wish >= high) return std::clamp(wish, low, high);
  return *std::lower_bound(listed.begin(), listed.end(), wish);
}

Shape SizeFamily::Generated::shape_at(const Sizes& sizes) const {
  Shape result;
  for (const SizeExpression& axis : shape) result.push_back(axis.value(sizes));
  if (is_complex && !density) result.push_back(2);
  return result;
}

bool SizeFamily::is_in(const Json& spec) {
  const Json* const tensors = spec.find("inputs");
  if (spec.given("dims") != nullptr) return true;
  if (tensors == nullptr || !tensors->is_object()) return false;
  for (const auto& input : tensors->object("inputs")) {
    for (const char* key : {"shape", "index_into", "offsets_into"}) {
      if (const Json* value = input.second.find(key); value != nullptr && has_size_name(*value)) return true;
    }
  }
  return false;
}

SizeFamily::SizeFamily(const Json& spec) {
  const Json* const listed = spec.given("dims");
  if (listed != nullptr) outline.emplace_back("dims", *listed);
  read_tensors(spec);
  if (const Json* graph = spec.find("graph")) {
    Json::Array nodes;
    for (const Json& node : graph->array("graph")) {
      const Json kept =
          read_attributes(node.given("attrs"), nodes.size(), fmt::format("graph[{}].", nodes.size()));
      nodes.push_back(Json::of(Json::Object{{"attrs", kept}}));
    }
    if (!attributes.empty()) outline.emplace_back("graph", Json::of(std::move(nodes)));
  } else if (Json kept = read_attributes(spec.given("attrs"), 0, ""); !attributes.empty()) {
    outline.emplace_back("attrs", std::move(kept));
  }

  const Json::Object entries = listed != nullptr ? listed->object("dims") : Json::Object();
  if (entries.size() > max_size_names)
    listed->fail("dims", fmt::format("the family is over the limit of {} size names", max_size_names));
  std::vector<std::string> path;
  for (const auto& entry : entries) {
    if (!is_size_name(entry.first))
      entry.second.fail("dims." + entry.first,
                        "a size name is made of letters, digits and _, and starts with no digit");
    add_dim(entry.first, listed, path);
  }
  for (const std::string& name : std::vector(used_names_)) add_dim(name, listed, path);
  for (const Dim& dim : dims) {
    if (std::ranges::count(used_names_, dim.name) == 0) unused_names.push_back(dim.name);
  }
}

void SizeFamily::note_names(const SizeExpression& expression) {
  if (expression.names().empty()) (void)expression.value({});
  for (const std::string& name : expression.names()) {
    if (std::ranges::count(used_names_, name) == 0) used_names_.push_back(name);
  }
  if (used_names_.size() > max_size_names)
    expression.fail(fmt::format("the family is over the limit of {} size names", max_size_names));
}

void SizeFamily::add_dim(const std::string& name, const Json* listed, std::vector<std::string>& path) {
  if (std::ranges::count(dims, name, &Dim::name) > 0) return;
  const Json* const json = listed != nullptr ? listed->given(name) : nullptr;
  if (const auto start = std::ranges::find(path, name); start != path.end()) {
    json->fail("dims." + name, fmt::format("the sizes depend on each other in a cycle: {} -> {}",
                                           fmt::join(start, path.end(), " -> "), name));
  }
  Dim dim = read_dim(name, json);
  path.push_back(name);
  for (const SizeExpression& value : dim.values) {
    note_names(value);
    for (const std::string& needed : value.names()) add_dim(needed, listed, path);
  }
  path.pop_back();
  dims.push_back(std::move(dim));
}

std::optional<SizeFamily::Generated> SizeFamily::read_generated(const Json& json, const std::string& name,
                                                                const std::string& key, Json& kept) {
  Generated tensor{name};
  Json::Object keys;
  const Json* const shape = json.find("shape");
  tensor.has_data = shape == nullptr || json.find("data") != nullptr || json.find("file") != nullptr ||
                    json.given("indices") != nullptr;
  if (shape != nullptr) {
    if (std::ssize(shape->array(key + ".shape")) > max_rank)
      shape->fail(key + ".shape", fmt::format("the rank is over the limit of {}", max_rank));
    for (const Json& axis : shape->array(key)) note_names(tensor.shape.emplace_back(axis, key + ".shape"));
    if (!tensor.has_data) keys.emplace_back("shape", *shape);
  }
  for (const IndexRule::Kind kind : {IndexRule::Kind::indices, IndexRule::Kind::offsets}) {
    const char* const word = IndexRule{kind}.key();
    if (const Json* bound = json.given(word)) {
      note_names(tensor.bound.emplace(*bound, key + "." + word));
      tensor.kind = kind;
      keys.emplace_back(word, *bound);
    }
  }
  const Json* const range = json.find("range");
  if (range != nullptr && !tensor.has_data && range->array(key + ".range").size() == 2) {
    tensor.range.emplace(range->array(key)[0].number(key + ".range"),
                         range->array(key)[1].number(key + ".range"));
    keys.emplace_back("range", *range);
  }
  if (const Json* dtype = json.find("dtype"); dtype != nullptr && !tensor.has_data) {
    tensor.is_complex = parse_complex_dtype(dtype->text(key + ".dtype")).has_value();
    if (tensor.is_complex) keys.emplace_back("dtype", *dtype);
  }
  if (const Json* format = json.given("format"); format != nullptr && !tensor.has_data) {
    const Json* const density = json.given("density");
    tensor.density = density != nullptr ? std::clamp(density->number(key + ".density"), 0.0, 1.0) : 1;
    keys.emplace_back("format", *format);
    if (density != nullptr) keys.emplace_back("density", *density);
  }
  if (tensor.has_data) tensor.shape.clear();
  if (keys.empty()) return std::nullopt;
  kept = Json::of(std::move(keys));
  return tensor;
}

void SizeFamily::read_tensors(const Json& spec) {
  Json::Object kept_inputs;
  for (const auto& input : spec.at("inputs").object("inputs")) {
    Json kept;
    if (std::optional<Generated> tensor =
            read_generated(input.second, input.first, "inputs." + input.first, kept)) {
      inputs.push_back(std::move(*tensor));
      kept_inputs.emplace_back(input.first, kept);
    }
  }
  outline.emplace_back("inputs", Json::of(std::move(kept_inputs)));
  const Json* const one = spec.given("dy");
  const Json* const many = spec.given("dys");
  if (one == nullptr && many == nullptr) return;
  Json::Array kept_dys;
  for (const Json& dy : one != nullptr ? Json::Array{*one} : many->array("dys")) {
    const std::string key = one != nullptr ? "dy" : fmt::format("dys[{}]", dys.size());
    dys.push_back(read_generated(dy, key, key, kept_dys.emplace_back()));
  }
  outline.emplace_back("dys", Json::of(std::move(kept_dys)));
}

Json SizeFamily::read_attributes(const Json* json, std::size_t node, const std::string& prefix) {
  Json::Object kept;
  for (const auto& attribute : json != nullptr ? json->object(prefix + "attrs") : Json::Object()) {
    const std::vector<SizeExpression> found =
        expressions_in_attribute(attribute.second, prefix + "attrs." + attribute.first);
    for (const SizeExpression& expression : found) note_names(expression);
    if (found.empty()) continue;
    attributes.push_back({node, attribute.first, attribute.second});
    kept.push_back(attribute);
  }
  return Json::of(std::move(kept));
}

std::optional<Sizes> SizeFamily::settle(const Chooser& choose) const {
  Sizes sizes;
  for (std::size_t k = 0; k < dims.size(); ++k) {
    const std::optional<SizeOptions> options = options_of(dims[k], sizes);
    if (!options) return std::nullopt;
    sizes[dims[k].name] = choose(k, *options);
  }
  return sizes;
}

std::optional<Sizes> SizeFamily::nearest(const Sizes& wishes) const {
  return settle([&](std::size_t dim, const SizeOptions& options) {
    const auto wish = wishes.find(dims[dim].name);
    return wish == wishes.end() ? options.low : options.at_most(wish->second);
  });
}

std::optional<double> SizeFamily::elements_at(const Sizes& sizes) const {
  double total = 0;
  for (const Generated& input : inputs) {
    const std::optional<double> elements = elements_of(input, sizes);
    if (!elements) return std::nullopt;
    total += *elements;
  }
  return total;
}

void SizeFamily::explain_absence(const Chooser& choose) const {
  Sizes sizes;
  const auto refuse = [&](const SizeExpression& place, const std::string& cause) {
    place.fail(fmt::format("the family has no member: {}{}", cause,
                           sizes.empty() ? "" : ", as for " + describe_sizes(sizes)));
  };
  for (std::size_t k = 0; k < dims.size(); ++k) {
    const std::optional<SizeOptions> options = options_of(dims[k], sizes);
    if (!options)
      refuse(dims[k].values[0], dims[k].is_range ? "no size lies between the low and the high end"
                                                 : "the size is negative or undefined");
    sizes[dims[k].name] = choose(k, *options);
  }
  for (const Generated& input : inputs) {
    for (const SizeExpression& axis : input.shape) {
      if (axis.evaluate(sizes).value_or(-1) < 0)
        refuse(axis, "a size is negative, overflows or divides by zero");
    }
    if (!elements_of(input, sizes))
      refuse(*input.bound,
             input.kind == IndexRule::Kind::offsets ? "no valid offsets exist" : "no valid index exists");
  }
}

const SizeFamily::Generated* SizeFamily::rule_for(const Case& member, std::size_t input) const {
  const Op* const op = member.is_single_op() ? member.nodes[0].reference : nullptr;
  for (const Generated& tensor : inputs) {
    if ((op != nullptr ? canonical_input(op->signature, tensor.name) : tensor.name) ==
        member.input_names[input])
      return &tensor;
  }
  return nullptr;
}

bool SizeFamily::holds(const Case& member, const Sizes& sizes) const {
  if (nearest(sizes) != sizes || !elements_at(sizes)) return false;
  std::size_t matched = 0;
  for (std::size_t i = 0; i < member.inputs.size(); ++i) {
    const Generated* const rule = rule_for(member, i);
    if (rule == nullptr) continue;
    ++matched;
    const auto declared = member.index_rules.find(static_cast<int>(i));
    const bool has_bound = declared != member.index_rules.end();
    const SparsePattern* const pattern = member.pattern_of(i);
    if ((!rule->has_data &&
         (rule->density.has_value() != (pattern != nullptr) ||
          rule->shape_at(sizes) != (pattern != nullptr ? pattern->shape : member.inputs[i].shape()))) ||
        has_bound != rule->bound.has_value() ||
        (has_bound && declared->second.size != rule->bound->value(sizes)) ||
        (rule->range && !member.expect.error && !lies_in(member.inputs[i], *rule->range)))
      return false;
  }
  return matched == inputs.size() && std::ranges::all_of(attributes, [&](const SizedAttribute& attribute) {
           return attribute.node < member.nodes.size();
         });
}

}  // namespace gradcheck
