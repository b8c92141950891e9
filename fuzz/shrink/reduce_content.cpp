#include <cmath>
#include <set>

#include "checkers/case/reference.h"
#include "fuzz/shrink/reductions.h"

namespace gradcheck {
namespace {

/// Nodes [first, last] as a case of their own, with what they read from earlier nodes as inputs.
std::optional<Case> part_of_graph(const Case& current, std::size_t first, std::size_t last) {
  Tensors values = current.inputs;
  for (std::size_t n = 0; n < first; ++n) {
    if (current.nodes[n].reference == nullptr) return std::nullopt;
    run_node(current.nodes[n], values);
  }
  Case part = current;
  part.nodes.assign(current.nodes.begin() + static_cast<Index>(first),
                    current.nodes.begin() + static_cast<Index>(last) + 1);
  part.nodes.back().outs.clear();
  part.inputs.clear();
  part.input_names.clear();
  part.layouts = {};
  part.index_rules.clear();
  part.membership.reset();
  const std::vector<std::string> names = current.slot_names();
  const bool is_single = first == last;
  std::vector<int> sources;
  for (Node& node : part.nodes) {
    for (Node::Argument& argument : node.arguments) {
      if (argument.slot >= std::ssize(values) ||
          (!is_single && std::ranges::count(sources, argument.slot) > 0))
        continue;
      const Tensor& value = values[argument.slot];
      if (const auto rule = current.index_rules.find(argument.slot); rule != current.index_rules.end())
        part.index_rules[static_cast<int>(sources.size())] = rule->second;
      sources.push_back(argument.slot);
      part.inputs.push_back(value.is_float() ? value.converted_to(current.precision()) : value);
      part.input_names.push_back(is_single ? argument.parameter : names[argument.slot]);
      if (is_single) argument.slot = static_cast<int>(sources.size()) - 1;
    }
  }
  for (Node& node : part.nodes) {
    for (Node::Argument& argument : node.arguments) {
      if (is_single) break;
      const bool is_input = argument.slot < std::ssize(values);
      argument.slot = static_cast<int>(is_input ? std::ranges::find(sources, argument.slot) - sources.begin()
                                                : argument.slot - std::ssize(values) + std::ssize(sources));
    }
  }
  part.wrt = part.float_inputs();
  return part;
}

bool offer_shorter_graphs(const Case& current, const Offer& offer) {
  const std::size_t count = current.nodes.size();
  if (current.is_single_op()) return false;
  for (const std::size_t length : std::set<std::size_t>{1, 2, count / 2, count - 1}) {
    for (std::size_t first = 0; length > 0 && (length < count || length == 1) && first + length <= count;
         ++first) {
      try {
        std::optional<Case> part = part_of_graph(current, first, first + length - 1);
        if (part && offer(std::move(*part))) return true;
      } catch (const OpError&) {
        break;
      }
    }
  }
  return false;
}

template <class Edit>
bool offer_edit(const Case& current, const Offer& offer, const Edit& edit) {
  Case edited = current;
  edit(edited);
  return offer(std::move(edited));
}

/// Simpler values for one attribute or one entry of it, simplest first.
std::vector<Attribute> simpler_than(const Attribute& attribute, bool may_be_zero) {
  std::vector<Attribute> options;
  if (const auto* integer = attribute.as<Index>()) {
    const Index value = *integer;
    for (const Index option : {Index{0}, Index{1}, value / 2, value - (value > 0 ? 1 : -1),
                               value < 0 ? Index{2} : value, value < 0 ? Index{3} : value}) {
      const bool is_simpler = value < 0 ? option > value : option >= (may_be_zero ? 0 : 1) && option < value;
      if (is_simpler && std::ranges::find(options, Attribute(option)) == options.end())
        options.emplace_back(option);
    }
  } else if (const auto* list = attribute.as<Attribute::List>()) {
    for (std::size_t k = 0; k < list->size(); ++k) {
      Attribute::List shorter = *list;
      shorter.erase(shorter.begin() + static_cast<Index>(k));
      if (!shorter.empty()) options.emplace_back(std::move(shorter));
      for (const Attribute& item : simpler_than((*list)[k], may_be_zero)) {
        Attribute::List changed = *list;
        changed[k] = item;
        options.emplace_back(std::move(changed));
      }
    }
  }
  return options;
}

/// Lower is rounder.
int roughness(double value) {
  if (value != 0 && value == std::round(value) && std::abs(value) <= 50) return 0;
  return value * 8 == std::round(value * 8) ? 1 : 2;
}

bool offer_float_values(const Case& current, int input, const Offer& offer) {
  const Tensor& tensor = current.inputs[input];
  std::multiset<double> all;
  for (const int i : current.float_inputs()) {
    std::ranges::copy_if(current.inputs[i].floats(), std::inserter(all, all.end()),
                         [](double v) { return !std::isnan(v); });
  }
  const auto is_special = [&](double v) { return v == 0 || !(std::abs(v) <= 50) || all.count(v) > 1; };
  const auto offer_values = [&](const auto& value_at) {
    Tensor values = Tensor::uninitialised(tensor.shape());
    for (Index i = 0; i < tensor.size(); ++i) values.writable_floats()[i] = value_at(i, tensor.at(i));
    values = values.converted_to(tensor.dtype());
    return !identical(values, tensor) &&
           offer_edit(current, offer, [&](Case& c) { c.inputs[input] = values; });
  };
  // Distinct values that are not zero show that the fault needs no tie, zero or extreme.
  const auto unused = [&](double step, double sign, Index skipped) {
    double value = step;
    for (; all.contains(sign * value) || skipped-- > 0; value += step) {
    }
    return sign * value;
  };
  const bool any_special = std::ranges::any_of(tensor.floats(), is_special);
  const bool any_rough = std::ranges::any_of(tensor.floats(), [](double v) { return roughness(v) == 2; });
  for (const double step : {1.0, 0.125}) {
    if ((any_special || any_rough) && tensor.size() <= 40 &&
        offer_values([&](Index i, double) { return unused(step, 1, i); }))
      return true;
  }
  if (any_special && tensor.size() > 40 &&
      offer_values([](Index i, double) { return 0.25 + unit_interval(random_bits(0, i)) / 2; }))
    return true;
  for (Index k = 0; k < tensor.size() && tensor.size() <= 32; ++k) {
    const double value = tensor.at(k);
    const double sign = value < 0 ? -1 : 1;
    std::vector<double> options;
    if (is_special(value) || roughness(value) == 2) options = {unused(1, sign, 0), unused(0.125, sign, 0)};
    if (roughness(value) == 2 && !is_special(std::round(value * 8) / 8))
      options.push_back(std::round(value * 8) / 8);
    if (roughness(value) == 2 && std::isfinite(value) && std::abs(value) > 50)
      options.push_back(std::round(value / 10) * 10);
    for (const double option : options) {
      if (offer_values([&](Index i, double old) { return i == k ? option : old; })) return true;
    }
  }
  return false;
}

/// Replaces the values by 1, 2, 3, ... in their order: ties stay, and zeros and extremes go.
bool offer_ranks(const Case& current, const Offer& offer) {
  std::set<double> distinct;
  for (const int i : current.float_inputs()) {
    std::ranges::copy_if(current.inputs[i].floats(), std::inserter(distinct, distinct.end()),
                         [](double v) { return !std::isnan(v); });
  }
  const bool is_plain =
      std::ranges::all_of(distinct, [](double v) { return v != 0 && roughness(v) < 2 && std::abs(v) <= 50; });
  return !is_plain && distinct.size() <= 40 && offer_edit(current, offer, [&](Case& c) {
    for (const int i : c.float_inputs()) {
      c.inputs[i] = c.inputs[i].copy();
      for (double& v : c.inputs[i].writable_floats())
        v = static_cast<double>(std::distance(distinct.begin(), distinct.upper_bound(v)));
    }
  });
}

bool offer_index_values(const Case& current, int input, const Offer& offer) {
  const Tensor& tensor = current.inputs[input];
  const auto offer_values = [&](const auto& value_at) {
    Tensor values = tensor.copy();
    for (Index i = 0; i < tensor.size(); ++i)
      values.writable_integers()[i] = value_at(i, tensor.integers()[i]);
    return !identical(values, tensor) &&
           offer_edit(current, offer, [&](Case& c) { c.inputs[input] = values; });
  };
  const std::set<Index> distinct(tensor.integers().begin(), tensor.integers().end());
  if (std::ssize(distinct) < tensor.size() && offer_values([](Index i, Index) { return i; })) return true;
  for (Index k = 0; k < tensor.size() && tensor.size() <= 16; ++k) {
    const Index value = tensor.integers()[k];
    for (const Index option : {Index{0}, Index{1}, Index{2}, Index{3}, Index{4}, Index{5}, Index{-1}}) {
      const bool is_simpler = value < 0 ? option > value : value > 5;
      if (is_simpler && offer_values([&](Index i, Index old) { return i == k ? option : old; })) return true;
    }
  }
  return false;
}

}  // namespace

bool offer_fewer_parts(const Case& current, const Offer& offer) {
  const bool has_expectation = current.expect.outputs || !current.expect.gradients.empty();
  if (current.numeric && has_expectation && offer_edit(current, offer, [](Case& c) { c.expect = {}; }))
    return true;
  // A null in `dys` leaves an output out of the check, which would fail for another reason without it.
  const bool leaves_one_out =
      current.dys && !current.has_reference() && !std::ranges::all_of(*current.dys, &Tensor::operator bool);
  if (current.dys && !(leaves_one_out && current.membership) && current.expect.gradients.empty() &&
      offer_edit(current, offer, [](Case& c) {
        c.dys.reset();
        c.layouts.dys.clear();
      })) {
    return true;
  }
  if (!current.layouts.all_contiguous() && offer_edit(current, offer, [](Case& c) { c.layouts = {}; }))
    return true;
  if (current.order == 2 && offer_edit(current, offer, [](Case& c) { c.order = 1; })) return true;
  if (has_expectation) return false;
  if (offer_shorter_graphs(current, offer)) return true;
  const Node& node = current.nodes[0];
  if (current.is_single_op() && node.reference != nullptr && node.reference->signature.variadic &&
      node.arguments.size() > 1 && node.arguments.back().slot + 1 == std::ssize(current.inputs)) {
    return offer_edit(current, offer, [](Case& c) {
      c.inputs.pop_back();
      c.input_names.pop_back();
      c.nodes[0].arguments.pop_back();
      c.layouts = {};
      c.wrt = c.float_inputs();
    });
  }
  return false;
}

bool offer_plainer_attributes(const Case& current, const Offer& offer) {
  for (std::size_t n = 0; n < current.nodes.size(); ++n) {
    const Node& node = current.nodes[n];
    for (const auto& attribute : node.attributes) {
      if (node.is_default(attribute.first)) continue;
      // Only a reference knows whether 0 makes sense, as it does for an axis and not for a window.
      std::vector<Attribute> options = simpler_than(attribute.second, node.reference != nullptr);
      const Signature::Option* const declared =
          node.reference != nullptr ? node.reference->signature.option(attribute.first) : nullptr;
      if (declared != nullptr && declared->default_value)
        options.insert(options.begin(), *declared->default_value);
      for (const Attribute& option : options) {
        if (offer_edit(current, offer, [&](Case& c) { c.nodes[n].attributes[attribute.first] = option; }))
          return true;
      }
    }
  }
  return false;
}

bool offer_rounder_values(const Case& current, const Offer& offer) {
  if (offer_ranks(current, offer)) return true;
  for (int i = 0; i < std::ssize(current.inputs); ++i) {
    if (current.inputs[i].is_float() && offer_float_values(current, i, offer)) return true;
    if (is_integer(current.inputs[i].dtype()) && offer_index_values(current, i, offer)) return true;
  }
  return false;
}

}  // namespace gradcheck
