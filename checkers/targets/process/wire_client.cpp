#include "checkers/targets/process/wire_format.h"

namespace gradcheck::wire {
namespace {

/// Runs a decoder on a header, turning every kind of surprise into Malformed.
template <class Decode>
auto decoding(const Frame& frame, const Decode& decode) {
  try {
    return decode(parse_header(frame));
  } catch (const JsonOut::exception& error) {
    throw Malformed(error.what());
  } catch (const OpError& error) {
    throw Malformed(error.what());
  }
}

const JsonOut& member_or_null(const JsonOut& json, const char* key) {
  static const JsonOut null;
  const auto found = json.find(key);
  return found == json.end() ? null : *found;
}

std::vector<DType> dtypes_in(const JsonOut& json) {
  std::vector<DType> dtypes;
  for (const JsonOut& name : member_or_null(json, "dtypes")) {
    if (!parse_complex_dtype(name.get<std::string>())) dtypes.push_back(dtype_named(name));
  }
  return dtypes;
}

std::vector<DType> complex_dtypes_in(const JsonOut& json) {
  const JsonOut& names = member_or_null(json, "dtypes");
  std::vector<DType> dtypes;
  for (const DType parts : {DType::float64, DType::float32}) {
    if (std::find(names.begin(), names.end(), complex_name_of(parts)) != names.end()) dtypes.push_back(parts);
  }
  return dtypes;
}

std::vector<IndexPolicy> policies_in(const JsonOut& json, const char* key) {
  std::vector<IndexPolicy> policies;
  for (const JsonOut& name : member_or_null(json, key))
    policies.push_back(enum_named<IndexPolicy>(name, index_policy_names));
  return policies;
}

Ways ways_in(const JsonOut& json) {
  Ways ways;
  for (const JsonOut& name : member_or_null(json, "ways")) {
    if (const std::optional<Way> way = way_named(name.get<std::string>())) ways.insert(*way);
  }
  return ways;
}

/// Sets `failure` for a row that the gradient does not have.
Gradient take_gradient(const JsonOut& json, const Payload& payload, std::optional<Failure>& failure) {
  const bool sparse = json.contains("rows");
  const Tensor values = take_tensor(sparse ? json.at("values") : json, payload);
  if (!sparse)
    return values ? Gradient(values.is_float() ? values : values.converted_to(DType::float64)) : Gradient();
  const Tensor rows = take_tensor(json.at("rows"), payload);
  const Shape shape = shape_from(json.at("shape"));
  if (!values || !rows || !values.is_float() || rows.is_float() || shape.rank() == 0) {
    throw Malformed("a sparse gradient needs float values, integer rows and a shape");
  }
  // Slices that fit no tensor of that shape are the target's fault; their own shape shows it.
  const Index width = shape.size(1, shape.rank());
  const auto stray =
      std::ranges::find_if(rows.integers(), [&](Index row) { return row < 0 || row >= shape[0]; });
  if (stray != rows.integers().end()) {
    failure = {
        Failure::Kind::unwritten_gradient,
        fmt::format("the row-sparse gradient names the row {}, which is not in [0, {})", *stray, shape[0])};
    return {};
  }
  if (values.size() != checked_multiply(rows.size(), width)) {
    return values.viewed_as(values.shape() == shape ? Shape{1} + shape : values.shape());
  }
  return {values, rows, width, shape};
}

JsonOut put_edits(const Case& loaded, const Point& point, Payload& payload) {
  JsonOut edits = JsonOut::array();
  for (const Edit& edit : point) {
    JsonOut& entry = edits.emplace_back(object_for(3));
    entry["input"] = loaded.input_names[edit.input];
    entry["indices"] = put_tensor(edit.indices, payload);
    entry["values"] =
        put_tensor(edit.values, payload, !edit.indices && loaded.traits_of(edit.input).is_complex);
  }
  return edits;
}

JsonOut run_header(const Case& loaded, const Request& request, std::span<const Query> queries,
                   Payload& payload) {
  JsonOut header = object_for(12);
  header["request"] = "run";
  header["order"] = request.order();
  header["wrt"] = JsonOut::array();
  header["layouts"] = JsonOut::object();
  header["dy_layouts"] = JsonOut::array();
  header["outputs"] = request.wants_outputs;
  header["skip_forward"] = request.skips_forward;
  std::vector<int> complex_places;
  for (const int input : request.wrt) {
    if (loaded.traits_of(input).is_complex) complex_places.push_back(static_cast<int>(header["wrt"].size()));
    header["wrt"].push_back(loaded.input_names[input]);
  }
  for (std::size_t i = 0; i < request.layouts.inputs.size(); ++i) {
    if (request.layouts.inputs[i] != Layout::contiguous)
      header["layouts"][loaded.input_names[i]] = name_of(request.layouts.inputs[i]);
  }
  for (const Layout layout : request.layouts.dys) header["dy_layouts"].push_back(name_of(layout));
  const Manner& manner = request.manner;
  if (!manner.unused.empty()) header["unused"] = manner.unused;
  if (manner.twice) header["twice"] = true;
  if (manner.shares_graph) header["share_graph"] = true;
  if (manner.stacked > 0) header["stacked"] = manner.stacked;
  if (manner.alias)
    header["alias"] =
        JsonOut::array({loaded.input_names[manner.alias->first], loaded.input_names[manner.alias->second]});
  if (manner.companion) {
    header["companion"]["edits"] = put_edits(loaded, *manner.companion, payload);
    header["companion"]["first"] = manner.companion_first;
  }
  if (const std::optional<Transform>& transform = manner.transform) {
    JsonOut& json =
        header["transform"] = {{"way", name_of(transform->way)},
                               {"around", around_names[static_cast<std::size_t>(transform->around)]},
                               {"axis", transform->axis},
                               {"batched", JsonOut::array()}};
    for (const int input : transform->batched) json["batched"].push_back(loaded.input_names[input]);
  }
  if (request.mode == Mode::pushforward) header["forward"] = true;
  if (request.inspects) header["inspect"] = true;
  if (request.takes_narrow_sides) header["narrow_sides"] = true;
  JsonOut& list = header["queries"] = JsonOut::array();
  for (const Query& query : queries) {
    JsonOut json = object_for(3);
    json["edits"] = put_edits(loaded, query.point, payload);
    if (request.mode == Mode::pushforward) {
      json["tangents"] = put_tensors(query.tangents, payload, complex_places);
    } else if (request.order() > 0) {
      json["dys"] = put_tensors(query.dys, payload, request.complex_outputs);
    }
    if (request.order() > 1) json["ddxs"] = put_tensors(query.ddxs, payload, complex_places);
    if (query.dy_layout != Layout::contiguous) json["dy_layout"] = name_of(query.dy_layout);
    list.push_back(std::move(json));
  }
  return header;
}

void set_header(Frame& frame, JsonOut& header) {
  if (!frame.payload.shared.empty()) header["lane"] = frame.payload.lane;
  frame.header = dump_compact(header);
}

std::vector<Answer> answers_in(const JsonOut& reply, const Payload& payload) {
  std::vector<Answer> answers;
  answers.reserve(reply.at("answers").size());
  for (const JsonOut& json : reply.at("answers")) {
    if (!json.is_object()) throw Malformed("an answer must be an object");
    Answer& answer = answers.emplace_back();
    answer.outputs = take_tensors(member_or_null(json, "outputs"), payload);
    if (!std::ranges::all_of(answer.outputs, &Tensor::operator bool)) throw Malformed("an output is null");
    for (int k = 0; k < std::ssize(answer.outputs); ++k) {
      if (is_complex(json.at("outputs").at(k))) answer.complex_outputs.push_back(k);
    }
    for (const JsonOut& gradient : member_or_null(json, "gradients"))
      answer.gradients.push_back(take_gradient(gradient, payload, answer.failure));
    for (const JsonOut& name : member_or_null(json, "mutated"))
      answer.mutated.push_back(name.get<std::string>());
    for (const JsonOut& name : member_or_null(json, "mutated_by_forward"))
      answer.mutated_by_forward.push_back(name.get<std::string>());
    answer.other_meaning = json.value("other_meaning", "");
    for (const JsonOut& name : member_or_null(json, "declared_writes"))
      answer.declared_writes.push_back(name.get<std::string>());
    for (const JsonOut& output : member_or_null(json, "constant_outputs"))
      answer.constant_outputs.push_back(output.get<int>());
    answer.is_random = json.value("random", false);
    answer.is_held = json.value("held", false);
    if (json.contains("narrowest")) answer.narrowest_dtype = dtype_named(json.at("narrowest"));
    if (!is_float(answer.narrowest_dtype)) throw Malformed("the narrowest dtype must be a float dtype");
    for (const JsonOut& note : member_or_null(json, "notes")) answer.notes.push_back(note.get<std::string>());
    answer.doubt = json.value("doubt", "");
    if (const JsonOut& error = member_or_null(json, "error"); !error.is_null()) {
      answer.failure = Failure{enum_named<Failure::Kind>(error.at("kind"), failure_names),
                               error.value("message", ""), error.value("traceback", "")};
      answer.failure->input = error.value("input", "");
      answer.failure->is_slip = error.value("slip", false);
    }
  }
  return answers;
}

}  // namespace

TargetInfo decode_hello(const Frame& frame) {
  return decoding(frame, [](const JsonOut& hello) {
    if (hello.at("protocol") != protocol_version) {
      throw TargetUnavailable(fmt::format("it speaks protocol {}, and this gradcheck speaks protocol {}",
                                          dump_compact(hello.at("protocol")), protocol_version));
    }
    if (hello.contains("error")) throw TargetUnavailable(hello.at("error").get<std::string>());
    TargetInfo info;
    info.name = hello.at("name").get<std::string>();
    info.version = hello.value("version", "");
    info.dtypes = dtypes_in(hello);
    info.complex_dtypes = complex_dtypes_in(hello);
    for (const JsonOut& name : member_or_null(hello, "formats"))
      info.formats.push_back(enum_named<SparseFormat>(name, sparse_format_names));
    info.order = member_or_null(hello, "order") == 2 ? 2 : 1;
    info.has_layouts = hello.value("layouts", false);
    info.sees_wrt = hello.value("sees_wrt", true);
    info.unsafe_memory = hello.value("unsafe_memory", false);
    info.reserves_rows = hello.value("reserves_rows", false);
    info.standalone_backward = hello.value("standalone_backward", false);
    for (const JsonOut& file : member_or_null(hello, "files")) info.files.push_back(file.get<std::string>());
    info.prefers_float32 = hello.value("prefers_float32", false);
    info.widens = hello.value("widens", false);
    info.holds_stops = hello.value("stops", false);
    info.has_places = hello.value("places", false);
    info.ways = ways_in(hello);
    info.takes_plans = hello.value("plans", false);
    info.shares_memory = hello.value("shared_memory", false);
    for (const auto& op : hello.at("ops").items()) {
      const JsonOut& json = op.value();
      info.ops[op.key()] = {json.value("call", ""), json.value("user", false), dtypes_in(json),
                            policies_in(json, "negative_index"), policies_in(json, "large_index")};
      if (json.contains("ways")) info.ops[op.key()].ways = ways_in(json);
    }
    return info;
  });
}

Frame encode_load(const Case& loaded, bool is_brisk, Payload room) {
  Frame frame{.payload = std::move(room)};
  JsonOut header{{"request", "load"}, {"inputs", JsonOut::object()}, {"nodes", JsonOut::array()}};
  for (std::size_t i = 0; i < loaded.inputs.size(); ++i)
    header["inputs"][loaded.input_names[i]] =
        put_tensor(loaded.inputs[i], frame.payload, loaded.traits_of(i).is_complex);
  for (std::size_t i = 0; i < loaded.inputs.size(); ++i) {
    const SparsePattern* const pattern = loaded.pattern_of(i);
    if (pattern == nullptr) continue;
    header["sparse"][loaded.input_names[i]] = {
        {"format", name_of(pattern->format)},
        {"shape", pattern->shape.sizes()},
        {"indices", put_tensor(pattern->indices, frame.payload)},
        {"block", pattern->block.sizes()},
        {"batch_dims", pattern->batch_dims},
        {"coalesced", pattern->rule.coalesced.value_or(pattern->is_sorted() && !pattern->has_repeats())}};
  }
  if (loaded.far)
    header["last_rows"] = {
        {"of", loaded.far->rows}, {"tables", loaded.far->tables}, {"indices", loaded.far->indices}};
  if (is_brisk) header["brisk"] = true;
  if (loaded.is_literal) header["literal"] = true;
  if (!loaded.stops.empty()) {
    header["stops"] = loaded.stops;
    header["wrt"] = JsonOut::array();
    for (const int input : loaded.wrt) header["wrt"].push_back(loaded.input_names[input]);
  }
  for (std::size_t i = 0; i < loaded.narrow_dtypes.size(); ++i) {
    const DType dtype = loaded.narrow_dtypes[i];
    header["narrow_dtypes"][loaded.input_names[i]] =
        loaded.traits_of(i).is_complex ? complex_name_of(dtype) : name_of(dtype);
  }
  if (!loaded.is_wrt_given && !loaded.has_reference()) header["parameters"] = true;
  const std::vector<std::string> names = loaded.slot_names();
  for (const Node& node : loaded.nodes) {
    JsonOut json{{"op", node.op},
                 {"catalogue", node.reference != nullptr},
                 {"inputs", JsonOut::object()},
                 {"attrs", JsonOut::object()},
                 {"defaults", JsonOut::array()},
                 {"outs", node.outs}};
    for (const Node::Argument& argument : node.arguments)
      json["inputs"][argument.parameter] = names[argument.slot];
    for (const auto& attribute : node.attributes) {
      json["attrs"][attribute.first] = json_attribute(attribute.second);
      if (node.is_default(attribute.first)) json["defaults"].push_back(attribute.first);
    }
    header["nodes"].push_back(std::move(json));
  }
  set_header(frame, header);
  return frame;
}

Loaded decode_loaded(const Frame& frame) {
  return decoding(frame, [&](const JsonOut& reply) {
    Loaded loaded;
    if (reply.contains("unsupported")) loaded.unsupported = reply.at("unsupported").get<std::string>();
    for (const JsonOut& call : member_or_null(reply, "calls"))
      loaded.calls.push_back(call.get<std::string>());
    for (const JsonOut& name : member_or_null(reply, "as_called"))
      loaded.as_called.push_back(name.get<std::string>());
    loaded.misuse = reply.value("misuse", "");
    if (reply.contains("accuracy")) loaded.accuracy = dtype_named(reply.at("accuracy"));
    if (!is_float(loaded.accuracy)) throw Malformed("the accuracy must be a float dtype");
    for (const auto& parameter : member_or_null(reply, "parameters").items()) {
      Tensor value = take_tensor(parameter.value(), frame.payload);
      if (!value || !value.is_float()) throw Malformed("a parameter must be a float tensor");
      loaded.parameters.emplace_back(parameter.key(), std::move(value));
      if (is_complex(parameter.value())) loaded.complex_parameters.push_back(parameter.key());
    }
    return loaded;
  });
}

Frame encode_run(const Case& loaded, const Request& request, std::span<const Query> queries, Payload room) {
  Frame frame{.payload = std::move(room)};
  JsonOut header = run_header(loaded, request, queries, frame.payload);
  set_header(frame, header);
  return frame;
}

std::vector<Answer> decode_answers(const Frame& frame) {
  return decoding(frame, [&](const JsonOut& reply) { return answers_in(reply, frame.payload); });
}

Frame encode_plan(const Case& loaded, const Plan& plan, Payload room) {
  Frame frame{.payload = std::move(room)};
  JsonOut header = object_for(3);
  header["request"] = "plan";
  for (const Request& request : plan)
    header["runs"].push_back(run_header(loaded, request, request.queries, frame.payload));
  set_header(frame, header);
  return frame;
}

Replies decode_replies(const Frame& frame) {
  return decoding(frame, [&](const JsonOut& reply) {
    Replies replies;
    for (const JsonOut& run : reply.at("runs")) replies.push_back(answers_in(run, frame.payload));
    return replies;
  });
}

Frame encode_script(const Case& loaded, const Request& request, const std::string& assertion, Payload room) {
  Frame frame{.payload = std::move(room)};
  JsonOut header = run_header(loaded, request, request.queries, frame.payload);
  header["request"] = "script";
  header["assertion"] = JsonOut::parse(assertion);
  set_header(frame, header);
  return frame;
}

Frame encode_experiment(const Case& loaded, const Request& request, const std::string& question,
                        Payload room) {
  Frame frame{.payload = std::move(room)};
  JsonOut header = run_header(loaded, request, request.queries, frame.payload);
  header["request"] = "place";
  header.update(JsonOut::parse(question));
  set_header(frame, header);
  return frame;
}

std::optional<std::string> decode_script(const Frame& frame) {
  return decoding(frame, [](const JsonOut& reply) {
    return reply.contains("script") ? std::optional(reply.at("script").get<std::string>()) : std::nullopt;
  });
}

}  // namespace gradcheck::wire
