#include "checkers/io/binary_tensor.h"

#include <bit>
#include <cstring>

namespace gradcheck {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class Stored, class Value, class Convert>
void store(std::span<const Value> values, void* bytes, const Convert& convert) {
  if constexpr (std::is_same_v<Stored, Value>) {
    if (!values.empty()) std::memcpy(bytes, values.data(), values.size_bytes());
    return;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto element = static_cast<Stored>(convert(values[i]));
    std::memcpy(static_cast<char*>(bytes) + i * sizeof element, &element, sizeof element);
  }
}

template <class Stored, class Value, class Convert>
void load(const void* bytes, std::span<Value> values, const Convert& convert) {
  if constexpr (std::is_same_v<Stored, Value>) {
    if (!values.empty()) std::memcpy(values.data(), bytes, values.size_bytes());
    return;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    Stored element;
    std::memcpy(&element, static_cast<const char*>(bytes) + i * sizeof element, sizeof element);
    values[i] = convert(element);
  }
}

}  // namespace

void pack(const Tensor& tensor, void* bytes) {
  const std::identity same;
  switch (tensor.dtype()) {
    case DType::float64: return store<double>(tensor.floats(), bytes, same);
    case DType::float32: return store<float>(tensor.floats(), bytes, same);
    case DType::int64: return store<Index>(tensor.integers(), bytes, same);
    case DType::int32: return store<std::int32_t>(tensor.integers(), bytes, same);
    case DType::uint32: return store<std::uint32_t>(tensor.integers(), bytes, same);
    case DType::int16: return store<std::int16_t>(tensor.integers(), bytes, same);
    case DType::int8:
    case DType::uint8:
    case DType::boolean: return store<std::uint8_t>(tensor.integers(), bytes, same);
    default:
      return store<std::uint16_t>(tensor.floats(), bytes,
                                  [&](double v) { return encode_half(v, tensor.dtype()); });
  }
}

Tensor unpack(const void* bytes, const Shape& shape, DType dtype) {
  Tensor tensor = Tensor::uninitialised(shape, dtype);
  const std::identity same;
  switch (dtype) {
    case DType::float64: load<double>(bytes, tensor.writable_floats(), same); break;
    case DType::float32: load<float>(bytes, tensor.writable_floats(), same); break;
    case DType::int64: load<Index>(bytes, tensor.writable_integers(), same); break;
    case DType::int32: load<std::int32_t>(bytes, tensor.writable_integers(), same); break;
    case DType::uint32: load<std::uint32_t>(bytes, tensor.writable_integers(), same); break;
    case DType::int16: load<std::int16_t>(bytes, tensor.writable_integers(), same); break;
    case DType::int8:
      load<std::int8_t>(bytes, tensor.writable_integers(), [](std::int8_t v) { return Index{v}; });
      break;
    case DType::uint8: load<std::uint8_t>(bytes, tensor.writable_integers(), same); break;
    case DType::boolean:
      load<std::uint8_t>(bytes, tensor.writable_integers(), [](std::uint8_t v) { return v != 0; });
      break;
    default:
      load<std::uint16_t>(bytes, tensor.writable_floats(),
                          [&](std::uint16_t v) { return decode_half(v, dtype); });
  }
  return tensor;
}

}  // namespace gradcheck
