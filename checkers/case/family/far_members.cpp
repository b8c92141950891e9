#include "checkers/case/family/far_members.h"

#include <fmt/ranges.h>

#include "ops/limits.h"

namespace gradcheck {
namespace {

constexpr double past_32_bits = 0x1p31;

Sizes highest_sizes(const SizeFamily& family) {
  return family.settle([](std::size_t, const SizeOptions& options) { return options.high; })
      .value_or(Sizes());
}

struct FarTable {
  std::string rows;                   ///< The size name.
  std::set<std::string> across = {};  ///< Those of its other axes.
  FarRows far = {};
};

/// If the size is only ever the first axis of some inputs, and the bound of some indices.
std::optional<FarTable> table_along(const std::string& name, const SizeFamily& family, const Sizes& highest) {
  const auto has_it = [&](const SizeExpression& size) { return std::ranges::count(size.names(), name) > 0; };
  const auto is_it = [&](const SizeExpression& size) {
    return size.names().size() == 1 && size.evaluate({{name, 2}}) == 2 && size.evaluate({{name, 5}}) == 5;
  };
  FarTable table{name};
  table.far.rows = highest.at(name);
  double elements = 0;
  for (const SizeFamily::Generated& input : family.inputs) {
    if (input.bound && has_it(*input.bound)) {
      if (!is_it(*input.bound) || input.kind != IndexRule::Kind::indices || input.has_data)
        return std::nullopt;
      table.far.indices.push_back(input.name);
    }
    const auto uses = std::ranges::count_if(input.shape, has_it);
    if (uses == 0) continue;
    if (uses > 1 || !is_it(input.shape[0]) || input.bound) return std::nullopt;
    table.far.tables.push_back(input.name);
    double size = 1;
    for (const SizeExpression& axis : input.shape) {
      size *= static_cast<double>(axis.evaluate(highest).value_or(0));
      table.across.insert(axis.names().begin(), axis.names().end());
    }
    elements = std::max(elements, size);
  }
  const bool is_elsewhere =
      std::ranges::any_of(
          family.dims, [&](const SizeFamily::Dim& dim) { return std::ranges::any_of(dim.values, has_it); }) ||
      std::ranges::any_of(family.attributes, [&](const SizeFamily::SizedAttribute& attribute) {
        return std::ranges::any_of(expressions_in_attribute(attribute.pattern, ""), has_it);
      });
  const bool is_far = elements > std::min(past_32_bits, static_cast<double>(element_limit()));
  return is_far && !is_elsewhere && !table.far.indices.empty() ? std::optional(table) : std::nullopt;
}

std::vector<FarTable> far_tables(const CaseFamily& family) {
  std::vector<FarTable> tables;
  const Sizes highest = highest_sizes(family.sizes());
  if (!family.example().is_single_op() || family.example().has_reference()) return tables;
  for (const auto& size : highest) {
    if (std::optional<FarTable> table = table_along(size.first, family.sizes(), highest))
      tables.push_back(std::move(*table));
  }
  return tables;
}

}  // namespace

double largest_member(const SizeFamily& family) {
  return family.elements_at(highest_sizes(family)).value_or(0);
}

Index most_searched_elements(const SizeFamily& family) {
  constexpr Index modest = Index{1} << 20;
  const bool goes_on = largest_member(family) > static_cast<double>(element_limit()) &&
                       element_limit() == default_element_limit;
  return goes_on ? modest : element_limit();
}

std::optional<Case> far_member(const CaseFamily& family, Draw& draw) {
  const std::vector<FarTable> tables = far_tables(family);
  if (tables.empty()) return std::nullopt;
  const FarTable& table = tables[draw.below(std::ssize(tables))];
  const SizeFamily& shapes = family.sizes();
  const std::optional<Sizes> sizes = shapes.settle([&](std::size_t dim, const SizeOptions& options) {
    const std::string& name = shapes.dims[dim].name;
    const Index few = draw.between(1, 4);
    // The rows that are held need not be a size of the family: the kernel never sees their number.
    if (name == table.rows) return std::min(few, options.high);
    return table.across.contains(name) ? options.high : options.at_most(std::max(few, options.at_least(1)));
  });
  std::optional<Case> member = sizes ? family.with_sizes(*sizes, draw.seed()) : std::nullopt;
  if (!member) return std::nullopt;
  member->far = table.far;
  for (std::size_t i = 0; i < member->inputs.size(); ++i) {
    if (std::ranges::count(table.far.indices, member->input_names[i]) > 0)
      member->far->rows = std::min(member->far->rows - 1, limits_of(member->inputs[i].dtype()).second) + 1;
  }
  member->membership.reset();
  member->crashes_only = true;
  return member;
}

std::optional<Case> member_beyond_its_indices(const CaseFamily& family, Draw& draw) {
  const SizeFamily& shapes = family.sizes();
  std::map<std::string, Index> countable;
  for (const auto& rule : family.example().index_rules) {
    const DType dtype = family.example().inputs[rule.first].dtype();
    const SizeFamily::Generated* const input = shapes.rule_for(family.example(), rule.first);
    if (input == nullptr || rule.second.is_offsets() || byte_size(dtype) > 2) continue;
    for (const std::string& name : input->bound->names()) countable[name] = limits_of(dtype).second + 1;
  }
  if (countable.empty()) return std::nullopt;
  const Index few = draw.pick<Index>({1, 1, 2, 3});
  const std::optional<Sizes> sizes = shapes.settle([&](std::size_t dim, const SizeOptions& options) {
    const auto limit = countable.find(shapes.dims[dim].name);
    return options.at_least(limit == countable.end() ? few : limit->second + draw.below(limit->second / 2));
  });
  return sizes ? family.with_sizes(*sizes, draw.seed()) : std::nullopt;
}

std::string part_left_out(const CaseFamily& family, Index most, bool tries_far_members) {
  const double largest = largest_member(family.sizes());
  if (largest <= static_cast<double>(most)) return "";
  std::string text =
      fmt::format("members of over {} elements are not tried, and the largest has {:.2g}, at {}", most,
                  largest, describe_sizes(highest_sizes(family.sizes())));
  for (const FarTable& table : tries_far_members ? far_tables(family) : std::vector<FarTable>()) {
    text += fmt::format("; but the last rows of {} are, for stray accesses, at {}={}",
                        fmt::join(table.far.tables, " and "), table.rows, table.far.rows);
  }
  return text;
}

}  // namespace gradcheck
