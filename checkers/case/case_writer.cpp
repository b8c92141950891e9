#include "checkers/case/case_writer.h"

#include "checkers/case/family/size_family.h"
#include "checkers/case/option_table.h"
#include "checkers/io/json_writer.h"

namespace gradcheck {
namespace {

JsonOut json_tensor(const Tensor& tensor, Layout layout = Layout::contiguous) {
  if (!tensor) return nullptr;
  JsonOut data = JsonOut::array();
  for (Index i = 0; i < tensor.size(); ++i) {
    if (tensor.is_float()) {
      data.push_back(json_number(tensor.floats()[i]));
    } else if (tensor.dtype() == DType::boolean) {
      data.push_back(tensor.integers()[i] != 0);
    } else {
      data.push_back(tensor.integers()[i]);
    }
  }
  JsonOut json{
      {"shape", tensor.shape().sizes()}, {"dtype", name_of(tensor.dtype())}, {"data", std::move(data)}};
  if (layout != Layout::contiguous) json["layout"] = name_of(layout);
  return json;
}

void put_pattern(const SparsePattern& pattern, JsonOut& json) {
  json["shape"] = pattern.shape.sizes();
  json["format"] = name_of(pattern.format);
  JsonOut& rows = json["indices"] = JsonOut::array();
  for (Index k = 0; k < pattern.count(); ++k)
    rows.push_back(std::vector(pattern.entry(k).begin(), pattern.entry(k).end()));
  if (pattern.has_blocks()) json["block"] = pattern.block.sizes();
  if (pattern.batch_dims > 0 && !pattern.is_compressed()) json["batch_dims"] = pattern.batch_dims;
  if (pattern.width() < pattern.shape.rank() || pattern.count() == 0)
    json["dense_dims"] = pattern.shape.rank() - pattern.width();
  if (pattern.indices.dtype() != DType::int64) json["index_dtype"] = name_of(pattern.indices.dtype());
  if (pattern.rule.coalesced) json["coalesced"] = *pattern.rule.coalesced;
}

void put_traits(const InputTraits& traits, const Tensor& input, JsonOut& json) {
  if (traits.is_complex) {
    json["shape"] = traits.shape_of(input).sizes();
    json["dtype"] = complex_name_of(input.dtype());
  }
  if (traits.pattern) put_pattern(*traits.pattern, json);
  if (traits.domain) json["domain"] = name_of(*traits.domain);
  if (traits.range) json["range"] = {traits.range->first, traits.range->second};
}

void put_attributes(const Node& node, JsonOut& json) {
  for (const auto& attribute : node.attributes) {
    if (!node.is_default(attribute.first)) json["attrs"][attribute.first] = json_attribute(attribute.second);
  }
}

JsonOut json_graph(const Case& written) {
  const std::vector<std::string> names = written.slot_names();
  std::string result = "y";
  while (std::ranges::find(names, result) != names.end()) result += '_';
  JsonOut graph;
  for (const Node& node : written.nodes) {
    JsonOut json{{"out", node.outs.size() > 1 ? JsonOut(node.outs)
                                              : JsonOut(node.outs.empty() ? result : node.outs[0])},
                 {"op", node.op},
                 {"inputs", JsonOut::object()}};
    for (const Node::Argument& argument : node.arguments)
      json["inputs"][argument.parameter] = names[argument.slot];
    put_attributes(node, json);
    graph.push_back(std::move(json));
  }
  return graph;
}

void put_tensors(const Tensors& tensors, const Layouts& layouts, const std::string& singular, JsonOut& json) {
  JsonOut list = JsonOut::array();
  for (std::size_t k = 0; k < tensors.size(); ++k) list.push_back(json_tensor(tensors[k], layouts.of_dy(k)));
  if (tensors.size() == 1 && tensors[0]) {
    json[singular] = std::move(list[0]);
  } else {
    json[singular + "s"] = std::move(list);
  }
}

/// As it was written: to an attribute, a size that is named `inf` would be a number.
JsonOut json_as_written(const Json& json) {
  if (json.is_text()) return json.text("");
  if (!json.is_array() && !json.is_object()) return json_attribute(json.attribute(""));
  JsonOut copy = json.is_array() ? JsonOut::array() : JsonOut::object();
  if (json.is_array()) {
    for (const Json& item : json.array("")) copy.push_back(json_as_written(item));
  } else {
    for (const auto& member : json.object("")) copy[member.first] = json_as_written(member.second);
  }
  return copy;
}

JsonOut json_membership(const Membership& membership) {
  JsonOut json = json_as_written(Json::of(membership.family->outline));
  json["sizes"] = JsonOut::object();
  for (const auto& size : membership.sizes) json["sizes"][size.first] = size.second;
  if (membership.is_guess) json["guessed"] = true;
  return json;
}

JsonOut json_spec(const Case& written) {
  JsonOut json{{"name", written.name}};
  if (!written.note.empty()) json["note"] = written.note;
  if (written.is_single_op()) {
    json["op"] = written.nodes[0].op;
  } else {
    json["graph"] = json_graph(written);
  }
  json["inputs"] = JsonOut::object();
  for (std::size_t k = 0; k < written.inputs.size(); ++k) {
    const std::size_t i = written.is_single_op() ? written.nodes[0].arguments[k].slot : k;
    json["inputs"][written.input_names[i]] = json_tensor(written.inputs[i], written.layouts.of_input(i));
    put_traits(written.traits_of(i), written.inputs[i], json["inputs"][written.input_names[i]]);
    if (const auto rule = written.index_rules.find(static_cast<int>(i)); rule != written.index_rules.end()) {
      JsonOut& tensor = json["inputs"][written.input_names[i]];
      tensor[rule->second.key()] = rule->second.size;
      for (const IndexPolicy policy : rule->second.policies)
        tensor["on_bad_index"].push_back(index_policy_names[static_cast<std::size_t>(policy)]);
    }
  }
  if (written.is_single_op()) put_attributes(written.nodes[0], json);
  if (written.wrt != written.float_inputs() || (written.is_wrt_given && !written.has_reference())) {
    json["wrt"] = JsonOut::array();
    for (const int input : written.wrt) json["wrt"].push_back(written.input_names[input]);
  }
  if (written.dys) put_tensors(*written.dys, written.layouts, "dy", json);
  if (written.expect.error) json["expect"]["error"] = name_of(*written.expect.error);
  if (written.expect.outputs) put_tensors(*written.expect.outputs, {}, "output", json["expect"]);
  for (const auto& gradient : written.expect.gradients) {
    json["expect"]["grads"][written.input_names[gradient.first]] = json_tensor(gradient.second);
  }
  if (!written.overwrites.empty()) json["overwrites"] = written.overwrites;
  for (const Option& option : option_table()) {
    if (!option.key || option.key->written == nullptr) continue;
    if (JsonOut value = option.key->written(written); !value.is_null())
      json[std::string(option.name)] = std::move(value);
  }
  if (written.membership) json["member_of"] = json_membership(*written.membership);
  if (written.far)
    json["last_rows"] = {
        {"of", written.far->rows}, {"tables", written.far->tables}, {"indices", written.far->indices}};
  if (written.probes) json["probes"] = static_cast<Index>(*written.probes);
  for (const Earlier& earlier : written.after) json["after"].push_back(json_spec(*earlier.ran));
  return json;
}

}  // namespace

std::string write_spec(const Case& written) { return dump_readable(json_spec(written)); }

}  // namespace gradcheck
