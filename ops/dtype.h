#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

namespace gradcheck {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Float types come first, widest first. A plugin's dtype bits follow this order.
enum class DType : std::uint8_t {
  float64,
  float32,
  float16,
  bfloat16,
  int32,
  int64,
  boolean,
  int8,
  uint8,
  int16,
  uint32
};

constexpr bool is_float(DType dtype) { return dtype <= DType::bfloat16; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }

std::string_view name_of(DType dtype);
/// Also knows the spellings of frameworks, such as `f32`, `double` and `torch.long`.
std::optional<DType> parse_dtype(std::string_view name);
/// A complex tensor is held as floats, with one more axis for the real and the imaginary part. These two give
/// the parts' dtype for `complex64` or `complex128`, and back.
std::optional<DType> parse_complex_dtype(std::string_view name);
std::string_view complex_name_of(DType parts);
std::size_t byte_size(DType dtype);

double epsilon(DType dtype);
double smallest_normal(DType dtype);
double largest_finite(DType dtype);
DType less_precise(DType a, DType b);
/// The lowest and the highest value of a dtype that is no float.
std::pair<std::int64_t, std::int64_t> limits_of(DType dtype);
bool fits(std::int64_t value, DType dtype);

/// The nearest value of a float dtype, ties to even.
double round_to(double value, DType dtype);
/// The bit patterns of float16 and bfloat16.
std::uint16_t encode_half(double value, DType dtype);
double decode_half(std::uint16_t bits, DType dtype);

}  // namespace gradcheck
