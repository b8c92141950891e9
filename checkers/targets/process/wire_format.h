#pragma once

#include <array>

#include "checkers/io/json_writer.h"
#include "checkers/targets/process/wire.h"

// What both sides of the protocol share.
namespace gradcheck::wire {

constexpr std::array<std::string_view, 8> failure_names{
    "forward",          "gradient",           "no_gradient", "unsupported",
    "unwritten_output", "unwritten_gradient", "no_rule",     "non_finite_gradient"};
constexpr std::array<std::string_view, 3> around_names{"op", "gradient", "backward"};

template <class Enum, std::size_t Count>
Enum enum_named(const JsonOut& name, const std::array<std::string_view, Count>& names) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) throw Malformed("unknown value " + dump_compact(name));
  return static_cast<Enum>(found - names.begin());
}

JsonOut parse_header(const Frame& frame);
/// An empty object with room for so many keys. One that has to grow copies all that it holds.
JsonOut object_for(std::size_t keys);
DType dtype_named(const JsonOut& name);
Shape shape_from(const JsonOut& sizes);

/// Appends a tensor to the payload, and returns its description: null for an absent one.
JsonOut put_tensor(const Tensor& tensor, Payload& payload, bool is_complex = false);
JsonOut put_tensors(const Tensors& tensors, Payload& payload, const std::vector<int>& complex_places = {});
bool is_complex(const JsonOut& description);
Tensor take_tensor(const JsonOut& description, const Payload& payload);
Tensors take_tensors(const JsonOut& descriptions, const Payload& payload);

}  // namespace gradcheck::wire
