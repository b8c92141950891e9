#include "ops/call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "ops/kernels/rows.h"

namespace gradcheck {
namespace {

[[noreturn]] void wrong_type(std::string_view name, std::string_view wanted, const Attribute& value) {
  reject(ErrorKind::invalid_argument, "{} must be {}, but is {}", name, wanted, to_string(value));
}

OpError out_of_range(std::string_view name, const Tensor& indices, Index position, Index size) {
  const std::string place = indices.rank() > 0 ? bracketed(indices.shape().coordinates(position)) : "";
  OpError error(ErrorKind::index_out_of_range,
                fmt::format("{}{} = {} is not in [0, {})", name, place, indices.integers()[position], size));
  error.is_negative_index = indices.integers()[position] < 0;
  return error;
}

}  // namespace

Index integer_of(const Attribute& value, std::string_view name) {
  if (const auto* integer = value.as<Index>()) return *integer;
  const auto* number = value.as<double>();
  if (number == nullptr || *number != std::floor(*number) || std::abs(*number) > 0x1p53) {
    wrong_type(name, "an integer", value);
  }
  return static_cast<Index>(*number);
}

int normalise_axis(Index axis, int rank, std::string_view name) {
  require(axis >= -rank && axis < rank, "{} {} is out of range for rank {}", name, axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Call::Call(const Signature& signature, const Tensors& inputs, const Attributes& attributes, IndexMode mode)
    : signature_(signature), inputs_(inputs), attributes_(attributes), mode_(mode) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Signature::Input& declared = signature.inputs[std::min(i, signature.inputs.size() - 1)];
    const DType dtype = inputs[i].dtype();
    require(declared.kind != InputKind::real || is_float(dtype), "{} must be a float tensor, but is {}",
            declared.name, name_of(dtype));
    require(declared.kind != InputKind::integer || is_integer(dtype),
            "{} must be an integer tensor, but is {}", declared.name, name_of(dtype));
    require(declared.kind != InputKind::boolean || dtype == DType::boolean,
            "{} must be a bool tensor, but is {}", declared.name, name_of(dtype));
  }
}

const Tensor& Call::input(std::string_view name) const {
  return inputs_.at(signature_.position(name).value());
}

const Tensor& Call::input(std::string_view name, int low, int high) const {
  const Tensor& tensor = input(name);
  require(tensor.rank() >= low, "{} needs rank {}{}, but has shape {}", name, low,
          low == high ? "" : " or more", tensor.shape());
  require(tensor.rank() <= high, "{} needs rank {}{}, but has shape {}", name, high,
          low == high ? "" : " or less", tensor.shape());
  return tensor;
}

const Attribute& Call::attribute(std::string_view name) const {
  const auto found = attributes_.find(name);
  require(found != attributes_.end(), "the attribute '{}' is missing", name);
  return found->second;
}

bool Call::flag(std::string_view name) const {
  const auto* value = attribute(name).as<bool>();
  if (value == nullptr) wrong_type(name, "true or false", attribute(name));
  return *value;
}

Index Call::integer(std::string_view name) const { return integer_of(attribute(name), name); }

double Call::number(std::string_view name) const {
  const Attribute& value = attribute(name);
  if (const auto* integer = value.as<Index>()) return static_cast<double>(*integer);
  if (value.as<double>() == nullptr) wrong_type(name, "a number", value);
  return *value.as<double>();
}

const std::string& Call::text(std::string_view name) const {
  const auto* value = attribute(name).as<std::string>();
  if (value == nullptr) wrong_type(name, "a string", attribute(name));
  return *value;
}

const std::string& Call::choice(std::string_view name,
                                std::initializer_list<std::string_view> allowed) const {
  const std::string& value = text(name);
  if (std::ranges::find(allowed, value) == allowed.end()) {
    wrong_type(name, fmt::format("one of {}", fmt::join(allowed.begin(), allowed.end(), ", ")), value);
  }
  return value;
}

const Attribute::List& Call::list(std::string_view name, int length) const {
  const auto* value = attribute(name).as<Attribute::List>();
  if (value == nullptr) wrong_type(name, "a list", attribute(name));
  require(length < 0 || std::ssize(*value) == length, "{} needs {} entries, but has {}", name, length,
          value->size());
  return *value;
}

std::vector<Index> Call::integers(std::string_view name, int length) const {
  const Attribute::List& items = list(name, length);
  std::vector<Index> values(items.size());
  std::ranges::transform(items, values.begin(),
                         [&](const Attribute& item) { return integer_of(item, name); });
  return values;
}

Shape Call::shape(std::string_view name) const {
  Shape result;
  for (const Attribute& item : list(name)) result.push_back(integer_of(item, name));
  return result;
}

int Call::axis(std::string_view name, int rank) const { return normalise_axis(integer(name), rank, name); }

Axes Call::axes(std::string_view name, int rank) const {
  if (attribute(name).is_null()) return {(1U << rank) - 1};
  Axes chosen;
  for (const Attribute& item : list(name)) {
    const int place = normalise_axis(integer_of(item, name), rank, "axis");
    require(!chosen[place], "{} names axis {} twice", name, place);
    chosen.set(place);
  }
  return chosen;
}

Index Call::bad_index(const Tensor& indices, Index position, Index size) const {
  const Index value = indices.integers()[position];
  if (mode_ == IndexMode::drop) return no_row;
  if (mode_ == IndexMode::wrap && value < 0 && value >= -size) return value + size;
  if (mode_ == IndexMode::clamp && size > 0) return value < 0 ? 0 : size - 1;
  std::string_view name = "indices";
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (&inputs_[i] == &indices) name = signature_.inputs[i].name;
  }
  throw out_of_range(name, indices, position, size);
}

Tensor Call::checked_rows(const Tensor& indices, Index size) const {
  const auto inside = [size](Index value) { return value >= 0 && value < size; };
  if (std::ranges::all_of(indices.integers(), inside)) return indices;
  return make_rows(indices.size(), [&](Index i) { return index(indices, i, size); });
}

Tensor Call::coordinate_rows(const Tensor& indices, Index count, const Shape& shape) const {
  (void)shape.size();  // Throws if offsets could overflow.
  return make_rows(count, [&](Index i) {
    Index row = 0;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      row = row_in(row, shape[axis], index(indices, i * shape.rank() + axis, shape[axis]));
    }
    return row;
  });
}

}  // namespace gradcheck
