// The node of a graph at which a fault lies.
#include <fmt/ranges.h>

#include "checkers/check.h"
#include "checkers/diagnosis/places.h"
#include "checkers/function/session.h"
#include "checkers/io/input_error.h"

namespace gradcheck {
namespace {

class NodeSearch {
 public:
  NodeSearch(Case graph, Target& target, CheckOptions options)
      : graph_(std::move(graph)), target_(target), options_(std::move(options)), values_(graph_.inputs) {
    options_.thorough = false;
    graph_.dys.reset();
    graph_.expect = {};
    graph_.layouts = {};
    graph_.membership.reset();
    graph_.reference_op = graph_.surrogate_op = "";
    for (const std::string& name : graph_.input_names) sources_.push_back({name});
  }

  void run(std::vector<Finding>& findings) {
    for (int k = 0; k < std::ssize(graph_.nodes); ++k) {
      const Node& node = graph_.nodes[k];
      const Outcome alone =
          leads_to_the_result(k) ? check_alone(case_of(node), target_, options_) : Outcome();
      for (Finding& finding : findings) {
        if (std::ranges::any_of(alone.findings,
                                [&](const Finding& own) { return explains(own, node, finding); }))
          add_place(finding, k);
      }
      if (k + 1 == std::ssize(graph_.nodes) || !add_results_of(k)) return;
    }
  }

 private:
  [[nodiscard]] bool leads_to_the_result(int k) const {
    int slot = static_cast<int>(values_.size());
    std::set<int> reached;
    bool is_reached = false;
    for (int later = k; later < std::ssize(graph_.nodes); ++later) {
      const Node& node = graph_.nodes[later];
      is_reached = later == k || std::ranges::any_of(node.arguments, [&](const Node::Argument& argument) {
                     return reached.contains(argument.slot);
                   });
      for (const int end = slot + static_cast<int>(node.outs.size()); slot < end; ++slot) {
        if (is_reached) reached.insert(slot);
      }
    }
    return is_reached;
  }

  [[nodiscard]] Case case_of(Node node) const {
    Case alone = graph_;
    alone.input_names.clear();
    alone.inputs.clear();
    alone.wrt.clear();
    alone.index_rules.clear();
    alone.traits.clear();
    alone.stops = graph_.stops.empty() ? graph_.stops : std::vector<std::string>{"all"};
    for (Node::Argument& argument : node.arguments) {
      const int input = static_cast<int>(alone.inputs.size());
      alone.input_names.push_back(argument.parameter);
      alone.inputs.push_back(values_[argument.slot]);
      if (argument.slot < std::ssize(graph_.inputs))
        alone.traits[argument.parameter] = graph_.traits_of(argument.slot);
      const auto feeds_it = [&](int source) {
        return sources_[argument.slot].contains(graph_.input_names[source]);
      };
      if (alone.inputs.back().is_float() && std::ranges::any_of(graph_.wrt, feeds_it))
        alone.wrt.push_back(input);
      argument.slot = input;
    }
    node.outs.clear();
    alone.nodes = {std::move(node)};
    return alone;
  }

  [[nodiscard]] bool explains(const Finding& own, const Node& node, const Finding& whole) const {
    const auto is_of_a_gradient = [](const Finding& f) { return f.kind <= FindingKind::non_finite_gradient; };
    if (is_of_a_gradient(own) ? !is_of_a_gradient(whole) : own.kind != whole.kind) return false;
    const auto argument = std::ranges::find(node.arguments, own.input, &Node::Argument::parameter);
    return whole.input.empty() || argument == node.arguments.end() ||
           sources_[argument->slot].contains(whole.input);
  }

  void add_place(Finding& finding, int k) const {
    const Node& node = graph_.nodes[k];
    const std::string results = node.outs.empty() ? "" : fmt::format(" ({})", fmt::join(node.outs, ", "));
    finding.places.push_back({.file = graph_.file,
                              .line = graph_.line,
                              .function = node.op,
                              .what = fmt::format("graph[{}]{} fails by itself", k, results),
                              .node = k});
    finding.unplaced.clear();
  }

  bool add_results_of(int k) {
    Case start = graph_;
    start.nodes.resize(k + 1);
    start.nodes.back().outs.clear();
    start.stops.clear();
    Session session(target_, options_);
    if (session.load(start).unsupported) return false;
    const Answer answer = std::move(session.run(start, {.queries = {Query()}})[0]);
    if (answer.failure || !answer.complex_outputs.empty() ||
        answer.outputs.size() != graph_.nodes[k].outs.size())
      return false;
    std::set<std::string> sources;
    for (const Node::Argument& argument : graph_.nodes[k].arguments)
      sources.insert(sources_[argument.slot].begin(), sources_[argument.slot].end());
    values_.insert(values_.end(), answer.outputs.begin(), answer.outputs.end());
    sources_.resize(values_.size(), sources);
    return true;
  }

  Case graph_;
  Target& target_;
  CheckOptions options_;
  Tensors values_;                              ///< By slot.
  std::vector<std::set<std::string>> sources_;  ///< By slot: the inputs that it depends on.
};

}  // namespace

void find_nodes(const Case& given, Outcome& failed, Target& target, const CheckOptions& options) {
  Case graph = given;
  if (costs_a_worker(failed.findings[0].kind) || given.expect.error || !given.surrogate_op.empty() ||
      adapt_to_target(graph, target.info()))
    return;
  std::string trouble = "no node fails by itself";
  try {
    trouble = attempt([&] {
                NodeSearch(graph, target, options).run(failed.findings);
                return Assessment();
              }).passed()
                  ? trouble
                  : "the nodes could not all be run by themselves";
  } catch (const InputError& error) {
    trouble = fmt::format("a node could not be run by itself: {}", error.what());
  }
  for (Finding& finding : failed.findings) {
    if (finding.places.empty() && finding.unplaced.empty())
      finding.unplaced = "no node could be confirmed: " + trouble;
  }
}

}  // namespace gradcheck
