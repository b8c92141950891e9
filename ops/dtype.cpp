#include "ops/dtype.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

namespace gradcheck {
namespace {

struct Format {
  std::string_view name;
  std::size_t bytes;
  int fraction_bits;
  int max_exponent;
};

constexpr std::array<Format, 11> formats{{{"float64", 8, 52, 1023},
                                          {"float32", 4, 23, 127},
                                          {"float16", 2, 10, 15},
                                          {"bfloat16", 2, 7, 127},
                                          {"int32", 4, 0, 0},
                                          {"int64", 8, 0, 0},
                                          {"bool", 1, 0, 0},
                                          {"int8", 1, 0, 0},
                                          {"uint8", 1, 0, 0},
                                          {"int16", 2, 0, 0},
                                          {"uint32", 4, 0, 0}}};

const Format& format_of(DType dtype) { return formats[static_cast<std::size_t>(dtype)]; }

std::string bare_dtype_name(std::string_view name) {
  std::string bare(name);
  for (char& c : bare) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const std::string_view prefix : {"torch.", "tf.", "np.", "numpy.", "jnp.", "mx.", "dt_"}) {
    if (bare.starts_with(prefix)) bare.erase(0, prefix.size());
  }
  return bare;
}

/// The exponent of the last place of `value`.
int ulp_exponent(double value, const Format& format) {
  return std::max(std::ilogb(value), 1 - format.max_exponent) - format.fraction_bits;
}

}  // namespace

std::string_view name_of(DType dtype) { return format_of(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < formats.size(); ++i) {
    if (formats[i].name == name) return static_cast<DType>(i);
  }
  using enum DType;
  static constexpr std::array<std::pair<std::string_view, DType>, 17> aliases{{{"double", float64},
                                                                               {"f64", float64},
                                                                               {"fp64", float64},
                                                                               {"float", float32},
                                                                               {"single", float32},
                                                                               {"f32", float32},
                                                                               {"fp32", float32},
                                                                               {"half", float16},
                                                                               {"f16", float16},
                                                                               {"fp16", float16},
                                                                               {"bf16", bfloat16},
                                                                               {"int", int32},
                                                                               {"i32", int32},
                                                                               {"long", int64},
                                                                               {"i64", int64},
                                                                               {"boolean", boolean},
                                                                               {"bool_", boolean}}};
  const std::string bare = bare_dtype_name(name);
  for (const auto& alias : aliases) {
    if (alias.first == bare) return alias.second;
  }
  return bare == name ? std::nullopt : parse_dtype(bare);
}

std::optional<DType> parse_complex_dtype(std::string_view name) {
  const std::string bare = bare_dtype_name(name);
  if (bare == "complex128" || bare == "cdouble" || bare == "c128") return DType::float64;
  if (bare == "complex64" || bare == "cfloat" || bare == "c64") return DType::float32;
  return std::nullopt;
}

std::string_view complex_name_of(DType parts) { return parts == DType::float64 ? "complex128" : "complex64"; }

std::size_t byte_size(DType dtype) { return format_of(dtype).bytes; }
double epsilon(DType dtype) { return std::ldexp(1.0, -format_of(dtype).fraction_bits); }
double smallest_normal(DType dtype) { return std::ldexp(1.0, 1 - format_of(dtype).max_exponent); }

double largest_finite(DType dtype) { return std::ldexp(2 - epsilon(dtype), format_of(dtype).max_exponent); }

DType less_precise(DType a, DType b) { return std::max(a, b); }

std::pair<std::int64_t, std::int64_t> limits_of(DType dtype) {
  switch (dtype) {
    case DType::boolean: return {0, 1};
    case DType::int8: return {INT8_MIN, INT8_MAX};
    case DType::uint8: return {0, UINT8_MAX};
    case DType::int16: return {INT16_MIN, INT16_MAX};
    case DType::int32: return {INT32_MIN, INT32_MAX};
    case DType::uint32: return {0, UINT32_MAX};
    default: return {INT64_MIN, INT64_MAX};
  }
}

bool fits(std::int64_t value, DType dtype) {
  return value >= limits_of(dtype).first && value <= limits_of(dtype).second;
}

double round_to(double value, DType dtype) {
  if (dtype == DType::float64 || value == 0 || !std::isfinite(value)) return value;
  if (dtype == DType::float32 && std::abs(value) <= std::numeric_limits<float>::max()) {
    return static_cast<float>(value);
  }
  const int place = ulp_exponent(value, format_of(dtype));
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -place)), place);
  if (std::abs(rounded) <= largest_finite(dtype)) return rounded;
  return std::copysign(std::numeric_limits<double>::infinity(), value);
}

std::uint16_t encode_half(double value, DType dtype) {
  const Format& format = format_of(dtype);
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const int infinity = (2 * format.max_exponent + 1) << format.fraction_bits;
  const double size = std::abs(round_to(value, dtype));
  int bits = 0;
  if (std::isnan(size)) {
    bits = infinity | (1 << (format.fraction_bits - 1));
  } else if (std::isinf(size)) {
    bits = infinity;
  } else if (size != 0) {
    const int place = ulp_exponent(size, format);
    // The leading bit of a normal number carries into the exponent field.
    bits = ((place + format.fraction_bits + format.max_exponent - 1) << format.fraction_bits) +
           static_cast<int>(std::ldexp(size, -place));
  }
  return static_cast<std::uint16_t>(sign | bits);
}

double decode_half(std::uint16_t bits, DType dtype) {
  const Format& format = format_of(dtype);
  const int one = 1 << format.fraction_bits;
  const int exponent = (bits & 0x7fff) >> format.fraction_bits;
  const int fraction = bits & (one - 1);
  double size = std::ldexp(fraction + (exponent > 0 ? one : 0),
                           std::max(exponent, 1) - format.max_exponent - format.fraction_bits);
  if (exponent == 2 * format.max_exponent + 1) {
    size = fraction == 0 ? std::numeric_limits<double>::infinity() : std::nan("");
  }
  return (bits & 0x8000) != 0 ? -size : size;
}

}  // namespace gradcheck
