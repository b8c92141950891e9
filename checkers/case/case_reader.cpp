#include "checkers/case/case_reader.h"

#include <fmt/ranges.h>

#include <cmath>

#include "checkers/case/bound_node.h"
#include "checkers/case/family/size_family.h"
#include "checkers/case/option_table.h"
#include "checkers/case/reference.h"
#include "checkers/case/spellings.h"
#include "checkers/case/tensor_reader.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

class CaseReader {
 public:
  CaseReader(const Spec& spec, const ReadOptions& options, const MemberChoice& choice)
      : options_(options),
        choice_(choice),
        json_(spec.json()),
        files_{std::filesystem::path(*spec.file).parent_path(), options.held},
        is_family_(SizeFamily::is_in(json_)) {
    case_.name = spec.name;
    case_.file = *spec.file;
    case_.line = json_.line();
  }

  Case read() && {
    static const std::vector<std::string_view> keys = [] {
      std::vector<std::string_view> all = spec_option_names();
      all.insert(all.begin(), {"name", "note", "framework", "op", "inputs", "attrs", "graph", "dims",
                               "member_of", "after", "probes", "last_rows", "sweep", "$schema"});
      return all;
    }();
    json_.allow_only(keys, "");
    if (const Json* const framework = json_.given("framework")) (void)framework->text("framework");
    if (const Json* note = json_.given("note")) case_.note = note->text("note");
    for (const Option& option : option_table()) {
      const Json* const value =
          option.key && option.key->read != nullptr ? json_.given(option.name) : nullptr;
      if (value != nullptr) option.key->read(*value, option.name, case_);
    }
    order_inputs();
    read_nodes();
    read_inputs();
    read_wrt();
    read_dys();
    read_overwrites();
    if (const Json* expect = json_.given("expect")) read_expectation(*expect);
    if (!case_.numeric && case_.expect.gradients.empty())
      json_.at("numeric").fail("numeric", "false needs expect.grads, or nothing would be checked");
    fill_and_validate();
    check_index_rules();
    if (const Json* origin = json_.given("member_of")) read_membership(*origin);
    if (const Json* far = json_.given("last_rows")) read_far_rows(*far);
    if (const Json* probes = json_.given("probes")) case_.probes = probes->integer("probes");
    if (const Json* after = json_.given("after")) read_earlier_cases(*after);
    return std::move(case_);
  }

 private:
  /// By the op's signature, else by name, so that the order of a spec's keys changes nothing.
  void order_inputs() {
    inputs_ = json_.at("inputs").object("inputs");
    const Json* const name = json_.find("op");
    const Op* const op =
        name != nullptr && options_.uses_catalogue ? find_op_by_any_spelling(name->text("op")) : nullptr;
    const auto key = [&](const Json::Object::value_type& input) {
      return std::pair<int, std::string_view>(
          op != nullptr ? op->signature.position(canonical_input(op->signature, input.first)).value_or(0) : 0,
          input.first);
    };
    std::sort(inputs_.begin(), inputs_.end(), [&](const auto& a, const auto& b) { return key(a) < key(b); });
  }

  void read_nodes() {
    const Json::Object& inputs = inputs_;
    for (const auto& input : inputs) {
      slots_.emplace(input.first, case_.input_names.size());
      case_.input_names.push_back(input.first);
    }
    const Json* const graph = json_.find("graph");
    if (graph == nullptr) {
      Node node;
      // A native kernel outside the catalogue takes its inputs as they are written.
      for (const auto& input : json_.at("inputs").object("inputs"))
        node.arguments.push_back({input.first, slots_.at(input.first)});
      add_node(std::move(node), json_, "");
      // Both the spec's spelling and the catalogue's then name the input.
      for (const Node::Argument& argument : case_.nodes[0].arguments) {
        slots_.emplace(argument.parameter, argument.slot);
        case_.input_names[argument.slot] = argument.parameter;
      }
      return;
    }
    if (json_.find("op") != nullptr || json_.find("attrs") != nullptr)
      graph->fail("graph", R"(a graph takes the place of "op" and "attrs")");
    const Json::Array& nodes = graph->array("graph");
    if (nodes.empty()) graph->fail("graph", "the graph has no node");
    if (nodes.size() > max_graph_nodes)
      graph->fail("graph", fmt::format("the graph is over the limit of {} nodes", max_graph_nodes));
    for (std::size_t i = 0; i < nodes.size(); ++i)
      read_graph_node(nodes[i], fmt::format("graph[{}].", i), i + 1 == nodes.size());
  }

  void read_graph_node(const Json& json, const std::string& prefix, bool is_last) {
    json.allow_only({"out", "op", "inputs", "attrs", "note"}, prefix.substr(0, prefix.size() - 1));
    Node node;
    for (const auto& input : json.at("inputs").object(prefix + "inputs")) {
      const std::string key = prefix + "inputs." + input.first;
      const auto source = slots_.find(input.second.text(key));
      if (source == slots_.end())
        input.second.fail(
            key, fmt::format("'{}' is neither an input nor an earlier \"out\"", input.second.text(key)));
      node.arguments.push_back({input.first, source->second});
    }
    if (!is_last || json.find("out") != nullptr) {
      for (const Json& out : json.at("out").one_or_more(prefix + "out")) {
        node.outs.push_back(out.text(prefix + "out"));
        if (!slots_.emplace(node.outs.back(), slots_.size()).second)
          out.fail(prefix + "out", fmt::format("the name '{}' is already taken", node.outs.back()));
      }
    }
    if (is_last) node.outs.clear();  // All of its outputs are the result, however they are named.
    add_node(std::move(node), json, prefix);
  }

  void add_node(Node node, const Json& json, const std::string& prefix) {
    node.op = json.at("op").text(prefix + "op");
    if (const Json* attributes = json.given("attrs")) {
      for (const auto& attribute : attributes->object(prefix + "attrs"))
        node.attributes[attribute.first] =
            is_family_ ? sized_attribute(attribute.second, prefix + "attrs." + attribute.first, choice_.sizes)
                       : attribute.second.attribute(attribute.first);
    }
    const bool users_own = options_.is_user_op(node.op);
    const Op* const op = users_own ? find_op(node.op) : find_op_by_any_spelling(node.op);
    if (op != nullptr && options_.uses_catalogue) {
      try {
        Node bound = bound_to(node, *op, json, prefix);
        // The user's function is called with the names that the spec wrote.
        const auto is_declared = [&](const Node::Argument& a) {
          return op->signature.position(a.parameter).has_value();
        };
        if (!users_own || (std::ranges::all_of(node.arguments, is_declared) &&
                           std::ranges::all_of(node.attributes, [&](const auto& a) {
                             return bound.attributes.contains(a.first);
                           }))) {
          node = std::move(bound);
        }
      } catch (const InputError&) {
        if (!users_own) throw;
      }
      if (node.reference == nullptr) {
        case_.notes.push_back(fmt::format(
            "the arguments are not those of the catalogue's {}, so there is no comparison with it",
            op->signature.text));
      }
    }
    case_.nodes.push_back(std::move(node));
    node_places_.emplace_back(json, prefix);
  }

  [[nodiscard]] int input_named(const std::string& name, const Json& place, std::string_view key) const {
    const auto found = slots_.find(name);
    if (found == slots_.end() || found->second >= std::ssize(case_.input_names))
      place.fail(key, fmt::format("there is no input '{}'", name));
    return found->second;
  }

  [[nodiscard]] std::vector<std::optional<InputKind>> declared_kinds() const {
    std::vector<std::optional<InputKind>> kinds(case_.input_names.size());
    for (const Node& node : case_.nodes) {
      for (const Node::Argument& argument : node.arguments) {
        if (node.reference == nullptr || argument.slot >= std::ssize(kinds) || kinds[argument.slot]) continue;
        kinds[argument.slot] = node.reference->signature.kind(argument.parameter);
      }
    }
    if (const Json* wrt = json_.given("wrt")) {
      for (const Json& name : wrt->one_or_more("wrt")) {
        std::optional<InputKind>& kind = kinds[input_named(name.text("wrt"), name, "wrt")];
        kind = kind.value_or(InputKind::real);
      }
    }
    return kinds;
  }

  void read_inputs() {
    const Json::Object& inputs = inputs_;
    const std::vector<std::optional<InputKind>> kinds = declared_kinds();
    const ElementBudget budget;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::string key = "inputs." + inputs[i].first;
      TensorSpec spec = inputs[i].second.given("format") != nullptr
                            ? read_sparse_input(inputs[i].second, key, kinds[i])
                            : read_tensor(inputs[i].second, key, kinds[i], files_, choice_.sizes);
      if (spec.index_rule) case_.index_rules[static_cast<int>(i)] = *spec.index_rule;
      if (spec.tensor.is_float()) {
        const DType dtype = options_.dtype.value_or(spec.tensor.dtype());
        const Tensor written = spec.tensor.converted_to(DType::float64);
        spec.tensor = written.converted_to(dtype);
        case_.is_dtype_given = case_.is_dtype_given || spec.is_dtype_given || options_.dtype;
        for (Index k = 0; k < std::ssize(written.floats()) && dtype != DType::float64; ++k) {
          if (std::isinf(spec.tensor.at(k)) && std::isfinite(written.at(k)))
            inputs[i].second.fail(key, fmt::format("{} does not fit in {}", written.at(k), name_of(dtype)));
        }
      }
      if (spec.tensor.is_float() || spec.traits.pattern) case_.traits[case_.input_names[i]] = spec.traits;
      if (spec.traits.is_complex || spec.traits.pattern) leave_the_catalogue();
      case_.inputs.push_back(spec.tensor);
      case_.layouts.inputs.push_back(spec.layout);
      input_specs_.push_back(std::move(spec));
    }
  }

  TensorSpec read_sparse_input(const Json& json, const std::string& key, std::optional<InputKind> kind) {
    TensorSpec spec =
        read_sparse_tensor(json, key, kind, files_, choice_.sizes, stable_hash(key, choice_.seed));
    SparsePattern pattern = *spec.traits.pattern;
    pattern.rule.takes_bad_values = options_.takes_bad_patterns;
    if (const std::optional<std::string> flaw = pattern.flaw()) {
      const Json* const expect = json_.given("expect");
      if (!options_.takes_bad_patterns && !case_.crashes_only &&
          (expect == nullptr || expect->given("error") == nullptr))
        json.at("indices").fail(key, *flaw + "; --bad-indices gives it to the op as it is");
      case_.crashes_only = true;
    }
    spec.traits.pattern = std::make_shared<const SparsePattern>(std::move(pattern));
    return spec;
  }

  /// The op library has no complex numbers or sparse tensors, so such a case is judged by its own forward
  /// pass.
  void leave_the_catalogue() {
    for (Node& node : case_.nodes) {
      if (options_.is_user_op(node.op))
        std::erase_if(node.attributes,
                      [copy = node](const auto& attribute) { return copy.is_default(attribute.first); });
      node.reference = nullptr;
    }
  }

  void read_wrt() {
    const Json* const wrt = json_.given("wrt");
    case_.is_wrt_given = wrt != nullptr;
    if (wrt == nullptr) {
      case_.wrt = case_.float_inputs();
      return;
    }
    for (const Json& name : wrt->one_or_more("wrt")) {
      const int input = input_named(name.text("wrt"), name, "wrt");
      if (!case_.inputs[input].is_float()) {
        name.fail("wrt", fmt::format("'{}' is of {} and has no gradient", name.text("wrt"),
                                     name_of(case_.inputs[input].dtype())));
      }
      if (std::ranges::find(case_.wrt, input) == case_.wrt.end()) case_.wrt.push_back(input);
    }
  }

  void read_overwrites() {
    const Json* const overwrites = json_.given("overwrites");
    if (overwrites == nullptr) return;
    for (const Json& item : overwrites->one_or_more("overwrites")) {
      const std::string& name = item.text("overwrites");
      case_.overwrites.insert(name == "dy" ? name : case_.input_names[input_named(name, item, "overwrites")]);
    }
  }

  /// The tensors under the key `one` or `many`, with their keys. Null stands for no tensor.
  static std::optional<Json::Object> one_or_many(const Json& json, const std::string& prefix, const char* one,
                                                 const char* many) {
    const Json* const single = json.given(one);
    const Json* const several = json.given(many);
    if (single != nullptr && several != nullptr)
      several->fail(prefix + many, fmt::format(R"(give "{}" or "{}", not both)", one, many));
    if (single != nullptr) return Json::Object{{prefix + one, *single}};
    if (several == nullptr) return std::nullopt;
    Json::Object items;
    for (const Json& item : several->array(prefix + many))
      items.emplace_back(fmt::format("{}{}[{}]", prefix, many, items.size()), item);
    return items;
  }

  void read_dys() {
    const std::optional<Json::Object> dys = one_or_many(json_, "", "dy", "dys");
    if (!dys) return;
    case_.dys.emplace();
    for (const auto& dy : *dys) {
      const TensorSpec spec = dy.second.is_null()
                                  ? TensorSpec()
                                  : read_tensor(dy.second, dy.first, InputKind::real, files_, choice_.sizes);
      const bool open = !dy.second.is_null() && !spec.tensor;
      if (!spec.tensor.is_float()) dy.second.fail(dy.first, "an upstream gradient must be a float tensor");
      const Tensor values = open ? fill_tensor(spec, {}, stable_hash(dy.first, choice_.seed)) : spec.tensor;
      if (!std::ranges::all_of(values.floats(), [](double v) { return std::isfinite(v); }))
        dy.second.fail(dy.first, "an upstream gradient must be finite");
      case_.dys->push_back(values);
      case_.layouts.dys.push_back(spec.layout);
    }
  }

  [[nodiscard]] Tensor read_expected(const Json& json, const std::string& key,
                                     std::optional<InputKind> kind) const {
    Tensor tensor = read_tensor(json, key, kind, files_, choice_.sizes).tensor;
    if (!tensor && tensor.size() > 0) json.fail(key, "an expected tensor needs its data");
    return tensor ? tensor : Tensor::zeros(tensor.shape(), tensor.dtype());
  }

  void read_expectation(const Json& json) {
    json.allow_only({"output", "outputs", "grads", "error"}, "expect");
    Expectation& expect = case_.expect;
    if (const std::optional<Json::Object> outputs = one_or_many(json, "expect.", "output", "outputs")) {
      expect.outputs.emplace();
      for (const auto& output : *outputs) {
        expect.outputs->push_back(
            output.second.is_null() ? Tensor() : read_expected(output.second, output.first, std::nullopt));
      }
    }
    if (const Json* gradients = json.given("grads")) {
      for (const auto& gradient : gradients->object("expect.grads"))
        read_expected_gradient(gradient.first, gradient.second);
    }
    if (const Json* error = json.given("error")) {
      for (const ErrorKind kind : {ErrorKind::index_out_of_range, ErrorKind::invalid_argument}) {
        if (name_of(kind) == error->text("expect.error")) expect.error = kind;
      }
      if (!expect.error)
        error->fail("expect.error", "the error must be index_out_of_range or invalid_argument");
      if (expect.outputs || !expect.gradients.empty())
        error->fail("expect.error", "a case that is rejected has no output or gradient to expect");
    }
  }

  void read_expected_gradient(const std::string& name, const Json& json) {
    const std::string key = "expect.grads." + name;
    const int input = input_named(name, json, key);
    if (!case_.dys) json.fail(key, R"(an expected gradient needs the "dy" that it belongs to)");
    if (std::ranges::find(case_.wrt, input) == case_.wrt.end()) {
      json.fail(key,
                fmt::format(
                    R"('{}' is not differentiated: it must be a float input, and in "wrt" if that is given)",
                    name));
    }
    const Tensor tensor = read_expected(json, key, InputKind::real);
    if (tensor.shape() != case_.inputs[input].shape()) {
      json.fail(key, fmt::format("the shape {} is not that of the input{}, {}", tensor.shape(),
                                 case_.pattern_of(input) != nullptr ? "'s stored values" : "",
                                 case_.inputs[input].shape()));
    }
    case_.expect.gradients[input] = tensor.converted_to(DType::float64);
  }

  void fill_input(int input, const ValueRule& rule) {
    if (input >= std::ssize(case_.inputs) || case_.inputs[input]) return;
    try {
      case_.inputs[input] = fill_tensor(input_specs_[input], rule,
                                        stable_hash(case_.input_names[input], choice_.seed), choice_.style);
    } catch (const OpError& error) {
      const auto& member = inputs_[input];
      member.second.fail("inputs." + member.first, error.what());
    }
  }

  /// Runs the reference node by node, since what is valid for an input can depend on earlier results.
  void fill_and_validate() {
    const ElementBudget budget;
    Tensors slots = case_.inputs;
    std::optional<Tensors> outputs;
    for (std::size_t n = 0; n < case_.nodes.size() && case_.nodes[n].reference != nullptr; ++n) {
      const Node& node = case_.nodes[n];
      try {
        const Tensors arguments = arguments_of(node, slots);
        const ValueRules rules =
            node.reference->value_rules(Call(node.reference->signature, arguments, node.attributes));
        for (std::size_t k = 0; k < rules.size(); ++k) {
          const int slot = node.arguments[k].slot;
          fill_input(slot, rules[k]);
          if (slot < std::ssize(case_.inputs)) slots[slot] = case_.inputs[slot];
        }
        const bool is_last = n + 1 == case_.nodes.size();
        if (is_last && node.reference->validates_on_zeros) {
          const ElementBudget apart;  // They stand in for tensors that have been counted.
          for (const Node::Argument& argument : node.arguments)
            slots[argument.slot] = Tensor::zeros(slots[argument.slot].shape(), slots[argument.slot].dtype());
        }
        Tensors results = run_node(node, slots);
        if (is_last) outputs = std::move(results);
      } catch (const OpError& error) {
        if (error.kind() == ErrorKind::limit_exceeded || !case_.expect.error) {
          node_places_[n].first.fail(
              node_places_[n].second + "op",
              fmt::format("{} rejects the case: {}: {}", node.op, name_of(error.kind()), error.what()));
        }
        rejected_ = true;
        break;
      }
    }
    for (int i = 0; i < std::ssize(case_.inputs); ++i)
      fill_input(i, rejected_ && is_integer(case_.inputs[i].dtype()) ? indices_below("", {1}) : ValueRule());
    if (!outputs || !case_.dys) return;
    try {
      check_dys_fit(*case_.dys, *outputs);
    } catch (const InputError& error) {
      const char* const key = json_.given("dy") != nullptr ? "dy" : "dys";
      json_.at(key).fail(key, error.what());
    }
  }

  void check_index_rules() const {
    for (const auto& [input, rule] : case_.index_rules) {
      const Tensor& values = case_.inputs[input];
      if (case_.expect.error || obeys(values, rule)) continue;
      const std::optional<Violation> violation = find_violation(values, rule);
      if (violation && violation->leaves_rows_out && !case_.has_reference()) continue;
      inputs_[input].second.fail(
          "inputs." + inputs_[input].first,
          violation && !violation->leaves_rows_out
              ? describe(*violation, inputs_[input].first, values, rule) +
                    R"(; for a bad index on purpose, add "expect": {"error": "index_out_of_range"})"
              : fmt::format("the first offset must be 0, and the last {}", rule.size));
    }
  }

  void read_far_rows(const Json& json) {
    json.allow_only({"of", "tables", "indices"}, "last_rows");
    FarRows& far = case_.far.emplace();
    far.rows = json.at("of", "last_rows").integer("last_rows.of");
    for (const auto& [key, names] : {std::pair("tables", &far.tables), {"indices", &far.indices}}) {
      for (const Json& name : json.at(key, "last_rows").one_or_more("last_rows"))
        names->push_back(case_.input_names[input_named(name.text("last_rows"), name, "last_rows")]);
    }
    if (!case_.holds_last_rows())
      json.fail("last_rows",
                "the tables need one number of rows, below \"of\", and the indices must be valid ones into "
                "them whose dtype can count that far");
    case_.crashes_only = true;
  }

  void read_earlier_cases(const Json& list) {
    const auto file = std::make_shared<const std::string>(case_.file);
    for (const Json& json : list.array("after")) {
      const std::string key = fmt::format("after[{}]", case_.after.size());
      if (!json.is_object() || json.given("after") != nullptr || json.given("sweep") != nullptr ||
          SizeFamily::is_in(json))
        json.fail(key, R"(an earlier case is one plain spec, with no "after", sweep or size names)");
      const Json* const name = json.given("name");
      case_.after.push_back({std::make_shared<const Case>(
          read_case({name != nullptr ? name->text(key + ".name") : key, file, json}, options_))});
    }
  }

  /// A case that was edited since it was drawn is a member no more, and is still a case.
  void read_membership(const Json& json) {
    json.allow_only({"sizes", "guessed", "dims", "inputs", "attrs", "graph", "dys"}, "member_of");
    Membership membership;
    for (const auto& size : json.at("sizes", "member_of").object("member_of.sizes"))
      membership.sizes[size.first] = size.second.integer("member_of.sizes." + size.first);
    if (const Json* guessed = json.given("guessed")) membership.is_guess = guessed->flag("member_of.guessed");
    try {
      membership.family = std::make_shared<const SizeFamily>(json);
    } catch (const InputError& error) {
      throw InputError(error.what(), error.line, "member_of." + error.key);
    }
    if (membership.family->holds(case_, membership.sizes)) case_.membership = std::move(membership);
  }

  const ReadOptions& options_;
  const MemberChoice& choice_;
  Json json_;
  Json::Object inputs_;
  TensorFiles files_;
  bool is_family_;
  Case case_;
  std::map<std::string, int> slots_;
  std::vector<TensorSpec> input_specs_;
  std::vector<std::pair<Json, std::string>> node_places_;
  bool rejected_ = false;
};

}  // namespace

Case read_case(const Spec& spec, const ReadOptions& options) {
  return read_member(spec, options, {{}, stable_hash(spec.name, options.seed)});
}

Case read_member(const Spec& spec, const ReadOptions& options, const MemberChoice& choice) {
  try {
    return CaseReader(spec, options, choice).read();
  } catch (const InputError& error) {
    throw error.in_file(*spec.file);
  } catch (const OpError& error) {
    throw InputError(error.what(), spec.source.line(), "", *spec.file);
  }
}

}  // namespace gradcheck
