#include "tool/cpp/callee.h"

#include <fmt/ranges.h>

#include <cmath>

namespace gradcheck::inline cpp::detail {
namespace {

Block& block_for(std::vector<Block>& blocks, const InputKey& key, std::string_view option) {
  std::vector<std::string> known;
  for (Block& block : blocks) {
    if (key.name.empty() ? block.position == key.position : block.name == key.name) return block;
    known.push_back(fmt::format("{} ({})", block.position, block.name));
  }
  throw Misuse(fmt::format("Options::{}: there is no float input {}; there are {}", option,
                           key.name.empty() ? std::to_string(key.position) : "'" + key.name + "'",
                           fmt::join(known, ", ")));
}

Block& plain_block_for(std::vector<Block>& blocks, const InputKey& key, std::string_view option) {
  Block& block = block_for(blocks, key, option);
  if (block.is_tangent) throw Misuse(fmt::format("Options::{}: {} lies on a manifold", option, block.name));
  return block;
}

void name_inputs(std::vector<Block>& blocks, const std::vector<std::string>& names, std::size_t arguments) {
  if (!names.empty() && names.size() != arguments)
    throw Misuse(fmt::format("Options::names has {} names for {} inputs", names.size(), arguments));
  for (Block& block : blocks) {
    if (!names.empty()) block.name = names[block.position];
    if (block.name.empty()) block.name = arguments == 1 ? "x" : fmt::format("x{}", block.position);
  }
  for (const Block& block : blocks) {
    if (std::ranges::count(blocks, block.name, &Block::name) > 1)
      throw Misuse(fmt::format("Options::names has '{}' twice", block.name));
  }
}

void reshape(Block& block, const std::vector<std::size_t>& sizes) {
  const Shape shape(std::vector<Index>(sizes.begin(), sizes.end()));
  if (shape.size() != block.size() || (block.is_column_major && shape != block.shape))
    throw Misuse(fmt::format("Options::shape: {} has the shape {}, which cannot be read as {}", block.name,
                             block.shape, shape));
  block.shape = shape;
}

void confine(Block& block, const std::string& name, const std::vector<double>& x) {
  const auto* const found = std::ranges::find(domain_names, name);
  if (found == domain_names.end())
    throw Misuse(
        fmt::format("Options::domain: unknown domain '{}'; use {}", name, fmt::join(domain_names, ", ")));
  block.domain = static_cast<InputDomain>(found - domain_names.begin());
  std::vector<double> values;
  for (const Index column : row_major_order(block.shape, block.is_column_major, block.offset))
    values.push_back(x[column]);
  const Tensor tensor = Tensor::of(block.shape, values).converted_to(block.dtype);
  const InputTraits traits{.domain = block.domain};
  if (const std::optional<std::string_view> lack = traits.misfit(tensor))
    throw Misuse(fmt::format("Options::domain: {} needs {}, but {} has the shape {}; see Options::shape",
                             name, *lack, block.name, block.shape));
  if (!traits.is_in_domain(tensor))
    throw Misuse(fmt::format("Options::domain: {} is not in the domain {}", block.name, name));
}

}  // namespace

void Callee::describe_inputs(const Options& options, std::size_t arguments) {
  if (!options.name.empty()) name = options.name;
  name_inputs(blocks, options.names, arguments);
  for (Block& block : blocks) block.is_wanted = options.wrt.empty();
  for (const InputKey& key : options.wrt) block_for(blocks, key, "wrt").is_wanted = true;
  for (const auto& shape : options.shape) reshape(plain_block_for(blocks, shape.input, "shape"), shape.sizes);
  for (const auto& domain : options.domain)
    confine(plain_block_for(blocks, domain.input, "domain"), domain.name, x);
  for (const auto& range : options.range) {
    Block& block = plain_block_for(blocks, range.input, "range");
    block.range = {range.low, range.high};
    if (!is_in_range(x))
      throw Misuse(
          fmt::format("Options::range: {} is not between {} and {}", block.name, range.low, range.high));
  }
}

std::vector<double> Callee::pullback(std::span<const double> /*at*/, std::span<const double> /*dy*/) {
  throw std::logic_error("only a vjp has a pullback");
}

bool Callee::is_in_range(std::span<const double> at) const {
  return std::ranges::all_of(blocks, [&](const Block& block) {
    const auto is_inside = [&](double v) { return v >= block.range->first && v <= block.range->second; };
    return !block.range || std::ranges::all_of(at.subspan(block.offset, block.size()), is_inside);
  });
}

template <class Call>
auto Callee::near(std::span<const double> at, const Call& call) -> std::optional<decltype(call())> {
  if (!is_in_range(at)) return std::nullopt;
  try {
    return call();
  } catch (const Refusal& refusal) {
    if (refusal_nearby.empty()) refusal_nearby = refusal.finding.message;
    return std::nullopt;
  }
}

std::optional<std::vector<double>> Callee::values_near(std::span<const double> at) {
  return near(at, [&] { return values(at); });
}

std::optional<Linearisation> Callee::linearise_near(std::span<const double> at) {
  return near(at, [&] { return linearise(at); });
}

DType Callee::precision() const {
  DType least = result_dtype;
  for (const Block& block : blocks) least = block.is_wanted ? less_precise(least, block.dtype) : least;
  return least;
}

std::string_view Callee::noun() const {
  if (kind == Derivative::jacobian) return "Jacobian";
  return kind == Derivative::hessian ? "Hessian" : "gradient";
}

void call_or_refuse(FindingKind kind, std::string_view what, const std::function<bool()>& call) {
  std::string event;
  try {
    if (call()) return;
    event = "returned false, or no value";
  } catch (const Misuse&) {
    throw;
  } catch (const std::exception& error) {
    event = fmt::format("threw: {}", error.what());
  } catch (...) {
    event = "threw something that is no std::exception";
  }
  throw Refusal{{.kind = kind, .message = fmt::format("{} {}", what, event)}};
}

std::vector<Index> row_major_order(const Shape& shape, bool is_column_major, Index offset) {
  std::vector<Index> order(shape.size());
  for (Index k = 0; k < std::ssize(order); ++k)
    order[k] = offset + (is_column_major ? k % shape[1] * shape[0] + k / shape[1] : k);
  return order;
}

}  // namespace gradcheck::inline cpp::detail
