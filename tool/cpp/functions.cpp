// A function and its derivative as two callables, and the many forms in which they give their numbers.
#include <fmt/ranges.h>

#include <unordered_map>

#include "gradcheck/detail/codec.hpp"
#include "tool/cpp/judge.h"

namespace gradcheck::inline cpp::detail {
namespace {

Shape shape_from(const Extent& extent) { return Shape(std::vector<Index>(extent.begin(), extent.end())); }
Extent extent_of(const Shape& shape) { return {shape.begin(), shape.end()}; }
Index size_of(const Array& array) { return static_cast<Index>(count_of(array.shape)); }
bool is_matrix(const Array& array) { return array.shape.size() == 2; }

/// Calls `visit(position, value)` for each stored value. Positions count row by row.
void for_each_value(const Array& array, const auto& visit) {
  const bool is_turned = array.is_column_major && is_matrix(array);
  for (std::size_t k = 0; k < array.values.size(); ++k) {
    const std::size_t dense = is_turned ? k % array.shape[0] * array.shape[1] + k / array.shape[0] : k;
    visit(static_cast<Index>(array.is_sparse ? array.places[k] : dense), array.values[k]);
  }
}

Array densified(Array array) {
  if (!array.is_sparse) return array;
  Array dense{std::vector<double>(size_of(array)), array.shape, array.is_float32};
  for_each_value(array, [&](Index position, double value) { dense.values[position] = value; });
  return dense;
}

/// Like parts stack along a new axis, and others lie end to end.
Array joined(const Arrays& parts) {
  if (parts.size() == 1) return parts[0];
  Array whole{flattened(parts)};
  const auto is_alike = [&](const Array& part) {
    return part.shape == parts[0].shape && !part.is_sparse && !(part.is_column_major && is_matrix(part));
  };
  whole.shape = {whole.values.size()};
  if (!parts.empty() && std::ranges::all_of(parts, is_alike)) {
    whole.shape = parts[0].shape;
    whole.shape.insert(whole.shape.begin(), parts.size());
  }
  whole.is_float32 = std::ranges::any_of(parts, &Array::is_float32);
  return whole;
}

std::string shapes_of(const Arrays& arrays) {
  if (arrays.size() == 1 && !is_matrix(arrays[0])) return fmt::format("{} entries", size_of(arrays[0]));
  if (arrays.size() == 1) return fmt::format("the shape {}", shape_from(arrays[0].shape));
  std::vector<Shape> shapes;
  for (const Array& array : arrays) {
    if (std::ranges::count(shapes, shape_from(array.shape)) == 0) shapes.push_back(shape_from(array.shape));
  }
  return fmt::format("{} parts{}{}", arrays.size(), arrays.empty() ? "" : ", shaped ",
                     fmt::join(shapes, " and "));
}

class Functions : public Callee {
 public:
  Functions(const Problem& problem, const Options& options) : problem_(problem) {
    kind = problem.kind;
    name = kind == Derivative::hessian ? "the gradient" : "the function";
    for (std::size_t position = 0; position < problem.arguments.size(); ++position) {
      if (problem.arguments[position].is_constant) continue;
      const Array& input = inputs_.emplace_back(joined(problem.arguments[position].arrays));
      blocks.push_back({.position = static_cast<std::ptrdiff_t>(position),
                        .shape = shape_from(input.is_sparse ? Extent{input.values.size()} : input.shape),
                        .offset = columns(),
                        .is_column_major = input.is_column_major && is_matrix(input),
                        .dtype = input.is_float32 ? DType::float32 : DType::float64});
      for (const double value : input.values) x.push_back(round_to(value, blocks.back().dtype));
      point.push_back(input.values);
    }
    describe_inputs(options, problem.arguments.size());
    const std::size_t known =
        kind == Derivative::hessian ? x.size() : std::size_t{kind == Derivative::gradient};
    for_values_.whole = {options.outputs > 0 ? options.outputs : known};
    make_room(for_values_.whole[0]);
  }

  void start() override {
    const Array outputs = evaluate(x);
    y = outputs.values;
    y_shape = shape_from(outputs.shape);
    y_is_column_major = outputs.is_column_major && is_matrix(outputs);
    if (kind == Derivative::gradient && rows() != 1)
      throw Misuse(fmt::format(
          "check_gradient needs a function that gives one number, but it gives {}; use check_jacobian",
          rows()));
    if (kind == Derivative::hessian && rows() != columns())
      throw Misuse(
          fmt::format("check_hessian takes the gradient first, but that gives {} numbers for {} inputs",
                      rows(), columns()));
    make_room(y.size());
  }

  std::vector<double> values(std::span<const double> at) override {
    Array outputs = evaluate(at);
    if (outputs.values.size() != y.size())
      throw Refusal{
          {.kind = FindingKind::wrong_forward,
           .message = fmt::format("{} gave {} outputs in place of {}", name, outputs.values.size(), rows())}};
    return std::move(outputs.values);
  }

  std::vector<double> pullback(std::span<const double> at, std::span<const double> dy) override {
    std::vector<double> gradient(x.size());
    for (const Partial& partial : gradients_in(differentiate(at, dy.data()).first))
      gradient[partial.column] = partial.value;
    return gradient;
  }

  Linearisation linearise(std::span<const double> at) override {
    const auto [arrays, also_given] = differentiate(at, nullptr);
    Linearisation result{kind == Derivative::gradient ? gradients_in(arrays) : jacobian_in(arrays)};
    if (std::vector<double> outputs = flattened(also_given); outputs.size() == y.size())
      result.values = std::move(outputs);
    return result;
  }

 private:
  void make_room(std::size_t outputs) {
    const bool is_gradient = kind == Derivative::vjp || kind == Derivative::gradient;
    for_derivative_.parts.clear();
    for (const Block& block : blocks)
      for_derivative_.parts.push_back(is_gradient ? extent_of(block.shape)
                                                  : Extent{outputs, static_cast<std::size_t>(block.size())});
    for_derivative_.whole = is_gradient ? Extent{x.size()} : Extent{outputs, x.size()};
    if (blocks.size() == 1) for_derivative_.whole = for_derivative_.parts[0];
  }

  void note_dtypes(const Arrays& arrays) {
    if (std::ranges::any_of(arrays, &Array::is_float32)) result_dtype = DType::float32;
  }

  Array evaluate(std::span<const double> at) {
    Invocation call{at.data(), nullptr, &for_values_, &for_derivative_};
    call_or_refuse(FindingKind::forward_throws, name, [&] { return problem_.function(call); });
    Arrays& parts = call.returned.empty() ? call.written : call.returned;
    note_dtypes(parts);
    for (Array& part : parts) part = densified(std::move(part));
    return parts.size() == 1 ? std::move(parts[0]) : joined(parts);
  }

  /// The derivative, and any values that came with it. The function runs first, as it does in an optimiser,
  /// since the derivative may reuse what that has left behind.
  std::pair<Arrays, Arrays> differentiate(std::span<const double> at, const double* dy) {
    values(at);
    Invocation call{at.data(), dy, &for_values_, &for_derivative_};
    call_or_refuse(FindingKind::gradient_throws,
                   fmt::format("the {}", kind == Derivative::vjp ? "vjp" : noun()),
                   [&] { return problem_.derivative(call); });
    if (call.written.empty()) std::swap(call.written, call.returned);
    note_dtypes(call.written);
    return {std::move(call.written), std::move(call.returned)};
  }

  /// A derivative covers every float input, or just those that are differentiated.
  [[nodiscard]] std::array<std::vector<std::size_t>, 2> coverings() const {
    std::array<std::vector<std::size_t>, 2> lists;
    for (std::size_t k = 0; k < blocks.size(); ++k) {
      lists[0].push_back(k);
      if (blocks[k].is_wanted) lists[1].push_back(k);
    }
    return lists;
  }

  [[nodiscard]] std::vector<Index> columns_of(const std::vector<std::size_t>& covered) const {
    std::vector<Index> list;
    for (const std::size_t k : covered) {
      for (Index column = blocks[k].offset; column < blocks[k].end(); ++column) list.push_back(column);
    }
    return list;
  }

  [[noreturn]] void refuse_shape(const Arrays& given, const std::string& wanted, const Block* block,
                                 const Shape& right) const {
    Finding finding{.kind = FindingKind::wrong_shape,
                    .message = fmt::format("the {} has {}, but {}", noun(), shapes_of(given), wanted),
                    .input = block != nullptr ? block->name : ""};
    if (right.rank() == 2 && shape_from(joined(given).shape) == Shape{right[1], right[0]})
      finding.blame(Mistake::transposed, "it is transposed");
    throw Refusal{std::move(finding)};
  }

  /// Reads a matrix whose columns stand for the listed ones. False if it has another shape.
  bool read_matrix(const Array& array, const std::vector<Index>& list, std::vector<Partial>& partials) const {
    const Index width = std::ssize(list);
    const bool is_vector = rows() == 1 || width == 1;
    if (size_of(array) != rows() * width ||
        (is_matrix(array) && !is_vector && shape_from(array.shape) != Shape{rows(), width}))
      return false;
    for_each_value(array, [&](Index position, double value) {
      if (value != 0) partials.push_back({position / width, list[position % width], value});
    });
    return true;
  }

  [[nodiscard]] std::vector<Partial> jacobian_in(const Arrays& arrays) const {
    std::vector<Partial> partials;
    for (const std::vector<std::size_t>& covered : coverings()) {
      // For inputs that are plain numbers, a nested vector holds rows, even if it is square.
      const bool are_rows = std::ssize(arrays) == rows() && !arrays[0].is_member &&
                            std::ranges::all_of(blocks, [](const Block& b) { return b.shape.rank() == 0; });
      bool fits = arrays.size() == covered.size() && !are_rows;
      for (std::size_t k = 0; fits && k < arrays.size(); ++k)
        fits = read_matrix(arrays[k], columns_of({covered[k]}), partials);
      if (fits) return partials;
      partials.clear();
      if (arrays.size() != 1 && read_matrix(joined(arrays), columns_of(covered), partials)) return partials;
      if (arrays.size() == 1 && read_matrix(arrays[0], columns_of(covered), partials)) return partials;
    }
    for (std::size_t k = 0; k < blocks.size() && arrays.size() == blocks.size(); ++k) {
      const Block& block = blocks[k];
      if (!read_matrix(arrays[k], columns_of({k}), partials))
        refuse_shape({arrays[k]},
                     fmt::format("it needs {} rows for the outputs by {} columns for {}", rows(),
                                 block.size(), block.name),
                     &block, {rows(), block.size()});
    }
    refuse_shape(
        arrays,
        fmt::format("it needs {} rows for the outputs by {} columns for the inputs", rows(), columns()),
        nullptr, {rows(), columns()});
  }

  /// A matrix is matched with a matrix entry by entry, and anything else in the order of storage.
  void read_gradient(const Array& array, std::size_t k, std::vector<Partial>& partials) const {
    const Block& block = blocks[k];
    const Array& input = inputs_[k];
    const Shape shape = input.is_sparse ? shape_from(input.shape) : block.shape;
    if (is_matrix(array) && shape_from(array.shape) == shape) {
      const std::vector<Index> order = row_major_order(block.shape, block.is_column_major, block.offset);
      std::unordered_map<Index, Index> stored;
      for (std::size_t i = 0; i < input.places.size(); ++i)
        stored[static_cast<Index>(input.places[i])] = order[i];
      for_each_value(array, [&](Index position, double value) {
        if (!input.is_sparse || stored.contains(position))
          partials.push_back({0, input.is_sparse ? stored[position] : order[position], value});
      });
      return;
    }
    const auto is_wide = [](const Shape& s) { return s.rank() == 2 && s[0] > 1 && s[1] > 1; };
    if (size_of(array) != block.size() || (is_wide(shape_from(array.shape)) && is_wide(shape)))
      refuse_shape({array}, fmt::format("{} has the shape {}", block.name, shape), &block, shape);
    const Array dense = densified(array);
    for (Index i = 0; i < block.size(); ++i) partials.push_back({0, block.offset + i, dense.values[i]});
  }

  [[nodiscard]] std::vector<Partial> gradients_in(const Arrays& arrays) const {
    std::vector<Partial> partials;
    if (blocks.size() == 1) {
      read_gradient(joined(arrays), 0, partials);
      return partials;
    }
    const auto parts_of = [&](std::size_t k) { return problem_.arguments[blocks[k].position].arrays.size(); };
    for (const std::vector<std::size_t>& covered : coverings()) {
      std::size_t parts = 0;
      for (const std::size_t k : covered) parts += parts_of(k);
      if (arrays.size() == covered.size() || arrays.size() == parts) {
        auto next = arrays.begin();
        for (const std::size_t k : covered) {
          const auto first = std::exchange(next, next + (arrays.size() == parts ? parts_of(k) : 1));
          read_gradient(joined({first, next}), k, partials);
        }
        return partials;
      }
      const std::vector<Index> list = columns_of(covered);
      if (const Array whole = densified(joined(arrays)); whole.values.size() == list.size()) {
        for (std::size_t i = 0; i < list.size(); ++i) partials.push_back({0, list[i], whole.values[i]});
        return partials;
      }
    }
    refuse_shape(
        arrays,
        fmt::format("the function has {} float inputs, with {} entries in all", blocks.size(), columns()),
        nullptr, {});
  }

  const Problem& problem_;
  Arrays inputs_;  ///< One for each block.
  Room for_values_;
  Room for_derivative_;
};

}  // namespace

Result solve(const Problem& problem, const Options& options) {
  return judge([&] { return std::make_unique<Functions>(problem, options); }, options);
}

}  // namespace gradcheck::inline cpp::detail
