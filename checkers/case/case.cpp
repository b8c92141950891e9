#include "checkers/case/case.h"

#include "checkers/io/input_error.h"

namespace gradcheck {
namespace {

std::string describe(const Tensor& tensor, const InputTraits& traits) {
  const std::string_view dtype =
      traits.is_complex ? complex_name_of(tensor.dtype()) : name_of(tensor.dtype());
  if (const SparsePattern* const pattern = traits.pattern.get())
    return fmt::format("{} {}{} with {} stored", name_of(pattern->format), dtype, pattern->shape,
                       pattern->count() * pattern->block.size());
  if (!tensor.is_float() && tensor.rank() == 1 && tensor.size() > 0 && tensor.size() <= 8)
    return bracketed(tensor.integers());
  return fmt::format("{}{}{}{}", dtype, traits.shape_of(tensor), traits.domain ? " " : "",
                     traits.domain ? name_of(*traits.domain) : "");
}

}  // namespace

std::string_view name_of(Layout layout) {
  constexpr std::array<std::string_view, 4> names{"contiguous", "transposed", "strided", "broadcast"};
  return names[static_cast<std::size_t>(layout)];
}

bool Layouts::all_contiguous() const {
  const auto plain = [](Layout layout) { return layout == Layout::contiguous; };
  return std::ranges::all_of(inputs, plain) && std::ranges::all_of(dys, plain);
}

bool Node::is_default(const std::string& attribute) const {
  const Signature::Option* const option =
      reference != nullptr ? reference->signature.option(attribute) : nullptr;
  return option != nullptr && option->default_value == attributes.at(attribute);
}

void Case::add_parameter(const std::string& parameter, Tensor value) {
  const int slot = static_cast<int>(inputs.size());
  const bool was_single_op = is_single_op();
  for (Node& node : nodes) {
    for (Node::Argument& argument : node.arguments) argument.slot += argument.slot >= slot ? 1 : 0;
  }
  if (was_single_op) nodes[0].arguments.push_back({parameter, slot});
  input_names.push_back(parameter);
  inputs.push_back(std::move(value));
  wrt.push_back(slot);
}

InputTraits Case::traits_of(std::size_t input) const {
  const auto found = traits.find(input_names[input]);
  return found == traits.end() ? InputTraits() : found->second;
}

const SparsePattern* Case::pattern_of(std::size_t input) const {
  const auto found = traits.find(input_names[input]);
  return found == traits.end() ? nullptr : found->second.pattern.get();
}

void Case::set_sparse(std::size_t input, SparsePattern pattern, Tensor values) {
  traits[input_names[input]].pattern = std::make_shared<const SparsePattern>(std::move(pattern));
  inputs[input] = std::move(values);
}

Shape Case::shape_of(std::size_t input) const {
  const InputTraits own = traits_of(input);
  return own.pattern ? own.pattern->shape : own.shape_of(inputs[input]);
}

std::optional<int> Case::flawed_pattern() const {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (const SparsePattern* const pattern = pattern_of(i); pattern != nullptr && pattern->flaw()) return i;
  }
  return std::nullopt;
}

bool Case::settle_in_domains() {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const InputTraits own = traits_of(i);
    if (own.misfit(inputs[i])) return false;
    if (own.is_in_domain(inputs[i])) continue;
    inputs[i] = own.moved_into_domain(inputs[i]);
    if (!own.is_in_domain(inputs[i])) return false;
  }
  return true;
}

bool Case::has_reference() const {
  return std::ranges::all_of(nodes, [](const Node& node) { return node.reference != nullptr; });
}

bool Case::is_single_op() const {
  return nodes.size() == 1 && nodes[0].arguments.size() == inputs.size() &&
         std::ranges::all_of(nodes[0].arguments,
                             [&](const Node::Argument& a) { return a.parameter == input_names[a.slot]; });
}

std::vector<std::string> Case::slot_names() const {
  std::vector<std::string> names = input_names;
  for (const Node& node : nodes) names.insert(names.end(), node.outs.begin(), node.outs.end());
  return names;
}

std::string Case::op_label() const {
  constexpr std::size_t most = 8;
  std::string label;
  for (std::size_t i = 0; i < std::min(nodes.size(), most); ++i) label += (i > 0 ? "+" : "") + nodes[i].op;
  return nodes.size() > most ? label + "+..." : label;
}

Index Case::element_count() const {
  Index count = 0;
  for (const Tensor& input : inputs) count += input.size();
  return count;
}

std::vector<int> Case::float_inputs() const {
  std::vector<int> found;
  found.reserve(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i].is_float()) found.push_back(i);
  }
  return found;
}

std::optional<std::pair<int, Violation>> Case::broken_index_rule() const {
  std::optional<std::pair<int, Violation>> found;
  for (const auto& rule : index_rules) {
    const std::optional<Violation> violation = find_violation(inputs[rule.first], rule.second);
    if (violation && (!found || found->second.leaves_rows_out)) found = {rule.first, *violation};
  }
  return found;
}

std::string Case::input_with_bad_index() const {
  if (const std::optional<int> flawed = crashes_only ? flawed_pattern() : std::nullopt)
    return input_names[*flawed];
  if (expect.error != ErrorKind::index_out_of_range) return "";
  if (const auto broken = broken_index_rule()) return input_names[broken->first];
  const auto first = std::ranges::find_if(inputs, is_integer, &Tensor::dtype);
  return first == inputs.end() ? "attrs" : input_names[first - inputs.begin()];
}

bool Case::holds_last_rows() const {
  constexpr double most_elements = 0x1p38;  // Of the address space that a process has.
  const auto place = [&](const std::string& name) {
    return static_cast<int>(std::ranges::find(input_names, name) - input_names.begin());
  };
  std::set<Index> held;
  for (const std::string& name : far->tables) {
    if (place(name) == std::ssize(inputs) || inputs[place(name)].rank() == 0 ||
        inputs[place(name)].size() == 0)
      return false;
    const Shape& shape = inputs[place(name)].shape();
    if (static_cast<double>(shape.size(1, shape.rank())) * static_cast<double>(far->rows) > most_elements)
      return false;
    held.insert(shape[0]);
  }
  return held.size() == 1 && *held.begin() < far->rows && is_single_op() && !has_reference() &&
         std::ranges::all_of(far->indices, [&](const std::string& name) {
           if (place(name) == std::ssize(inputs)) return false;
           const Tensor& values = inputs[place(name)];
           return is_integer(values.dtype()) && fits(far->rows - 1, values.dtype()) &&
                  !find_violation(values, {.size = *held.begin()});
         });
}

DType Case::precision() const {
  DType least = DType::float64;
  for (const int i : float_inputs()) least = less_precise(least, inputs[i].dtype());
  return least;
}

void check_dys_fit(const Tensors& dys, const Tensors& outputs) {
  if (dys.size() != outputs.size()) {
    throw InputError(
        fmt::format("there are {} upstream gradients for {} outputs", dys.size(), outputs.size()), 0, "dy");
  }
  for (std::size_t k = 0; k < dys.size(); ++k) {
    if (!dys[k]) continue;
    if (!outputs[k].is_float())
      throw InputError(fmt::format("output {} holds integers, so its entry must be null", k), 0, "dys");
    if (dys[k].shape() != outputs[k].shape()) {
      throw InputError(
          fmt::format("the shape {} is not that of the output, {}", dys[k].shape(), outputs[k].shape()), 0,
          "dy");
    }
  }
}

std::string describe(const Case& checked) {
  std::string text = checked.op_label() + "(";
  for (std::size_t i = 0; i < checked.inputs.size(); ++i) {
    text += fmt::format("{}{}: {}", i > 0 ? ", " : "", checked.input_names[i],
                        describe(checked.inputs[i], checked.traits_of(i)));
  }
  const char* separator = "; ";
  if (checked.far) text += fmt::format("; as the last rows of {}", checked.far->rows);
  for (const auto& attribute : checked.nodes[0].attributes) {
    if (checked.nodes.size() > 1) break;
    text +=
        fmt::format("{}{}={}", std::exchange(separator, ", "), attribute.first, to_string(attribute.second));
  }
  return text + ")";
}

}  // namespace gradcheck
