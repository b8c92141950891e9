#include "checkers/io/json.h"
#include "checkers/targets/process/wire_format.h"

namespace gradcheck::wire {
namespace {

template <class Values, class Name>
JsonOut names_of(const Values& values, const Name& name) {
  JsonOut names = JsonOut::array();
  for (const auto value : values) names.push_back(name(value));
  return names;
}

int position_of(const std::vector<std::string>& names, const JsonOut& name) {
  return static_cast<int>(std::ranges::find(names, name.get<std::string>()) - names.begin());
}

Case decode_case(const JsonOut& header, const Payload& payload) {
  Case loaded;
  for (const auto& input : header.at("inputs").items()) {
    loaded.input_names.push_back(input.key());
    loaded.inputs.push_back(take_tensor(input.value(), payload));
  }
  for (const JsonOut& json : header.at("nodes")) {
    const std::vector<std::string> names = loaded.slot_names();
    Node& node = loaded.nodes.emplace_back();
    node.op = json.at("op").get<std::string>();
    node.reference = json.at("catalogue").get<bool>() ? find_op(node.op) : nullptr;
    node.outs = json.at("outs").get<std::vector<std::string>>();
    for (const auto& input : json.at("inputs").items())
      node.arguments.push_back({input.key(), position_of(names, input.value())});
    for (const auto& attribute : json.at("attrs").items())
      node.attributes[attribute.key()] = parse_json(dump_compact(attribute.value())).attribute("");
  }
  if (const auto narrow = header.find("narrow_dtypes"); narrow != header.end())
    std::ranges::transform(*narrow, std::back_inserter(loaded.narrow_dtypes), dtype_named);
  if (const auto far = header.find("last_rows"); far != header.end())
    loaded.far = {far->at("of"), far->at("tables"), far->at("indices")};
  return loaded;
}

Point decode_point(const JsonOut& json, const Payload& payload, const Case& loaded) {
  Point point;
  for (const JsonOut& edit : json.at("edits")) {
    point.push_back({position_of(loaded.input_names, edit.at("input")),
                     take_tensor(edit.at("indices"), payload), take_tensor(edit.at("values"), payload)});
  }
  return point;
}

Request decode_request(const JsonOut& header, const Payload& payload, const Case& loaded) {
  Request request;
  request.mode =
      header.contains("forward") ? Mode::pushforward : static_cast<Mode>(header.at("order").get<int>());
  request.wants_outputs = header.at("outputs").get<bool>();
  request.skips_forward = header.at("skip_forward").get<bool>();
  for (const JsonOut& name : header.at("wrt")) request.wrt.push_back(position_of(loaded.input_names, name));
  request.manner.twice = header.contains("twice");
  if (const auto companion = header.find("companion"); companion != header.end()) {
    request.manner.companion = decode_point(*companion, payload, loaded);
    request.manner.companion_first = companion->at("first").get<bool>();
  }
  for (const JsonOut& json : header.at("queries")) {
    Query& query = request.queries.emplace_back();
    query.point = decode_point(json, payload, loaded);
    if (json.contains("dys")) query.dys = take_tensors(json.at("dys"), payload);
    if (json.contains("tangents")) query.tangents = take_tensors(json.at("tangents"), payload);
  }
  return request;
}

JsonOut encode_answer(const Answer& answer, bool with_outputs, Payload& payload) {
  JsonOut json{{"mutated", answer.mutated}};
  if (with_outputs) json["outputs"] = put_tensors(answer.outputs, payload);
  for (const Gradient& gradient : answer.gradients)
    json["gradients"].push_back(put_tensor(gradient.dense(), payload));
  if (answer.failure) {
    json["error"] = {{"kind", failure_names[static_cast<std::size_t>(answer.failure->kind)]},
                     {"message", answer.failure->message}};
  }
  return json;
}

}  // namespace

Frame encode_hello(const TargetInfo& info) {
  const auto dtype_name = [](DType dtype) { return name_of(dtype); };
  const auto policy_name = [](IndexPolicy policy) {
    return index_policy_names[static_cast<std::size_t>(policy)];
  };
  const auto way_name = [](Way way) { return name_of(way); };
  JsonOut hello{{"protocol", protocol_version},
                {"name", info.name},
                {"version", info.version},
                {"dtypes", names_of(info.dtypes, dtype_name)},
                {"unsafe_memory", info.unsafe_memory},
                {"standalone_backward", info.standalone_backward},
                {"widens", info.widens},
                {"reserves_rows", info.reserves_rows},
                {"ways", names_of(info.ways, way_name)},
                {"ops", JsonOut::object()}};
  for (const auto& op : info.ops) {
    hello["ops"][op.first] = {{"call", op.second.call},
                              {"user", op.second.users_own},
                              {"dtypes", names_of(op.second.dtypes, dtype_name)},
                              {"negative_index", names_of(op.second.negative_index, policy_name)},
                              {"large_index", names_of(op.second.large_index, policy_name)}};
    if (op.second.ways) hello["ops"][op.first]["ways"] = names_of(*op.second.ways, way_name);
  }
  return {dump_compact(hello)};
}

Frame encode_refusal(const std::string& reason) {
  return {dump_compact({{"protocol", protocol_version}, {"error", reason}})};
}

Frame serve(const Frame& request, Target& target, Case& loaded) {
  const JsonOut header = parse_header(request);
  JsonOut reply = JsonOut::object();
  Payload payload;
  if (header.at("request") == "load") {
    loaded = decode_case(header, request.payload);
    const Loaded result = target.load(loaded);
    reply["calls"] = result.calls;
    if (result.unsupported) reply["unsupported"] = *result.unsupported;
  } else if (header.at("request") == "run") {
    const Request decoded = decode_request(header, request.payload, loaded);
    for (const Answer& answer : target.run(decoded))
      reply["answers"].push_back(encode_answer(answer, decoded.wants_outputs, payload));
  } else if (header.at("request") == "script") {
    const auto script =
        target.script(decode_request(header, request.payload, loaded), dump_compact(header.at("assertion")));
    if (script) reply["script"] = *script;
  }
  return {dump_compact(reply), std::move(payload)};
}

}  // namespace gradcheck::wire
