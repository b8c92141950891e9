#include "checkers/io/npy.h"

#include <charconv>
#include <cstring>
#include <numeric>
#include <utility>

#include "checkers/io/binary_tensor.h"
#include "checkers/io/input_error.h"
#include "ops/kernels/views.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

/// What follows `'key':` in the header, which is a Python dictionary.
std::string_view header_value(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t start =
      colon == std::string_view::npos ? colon : header.find_first_not_of(" \t\f\r\n", colon + 1);
  if (start == std::string_view::npos) throw InputError(fmt::format("the .npy header has no '{}'", key));
  return header.substr(start);
}

Shape parse_shape(std::string_view text) {
  const std::size_t close = text.find(')');
  if (!text.starts_with('(') || close == std::string_view::npos)
    throw InputError("the .npy header has a broken shape");
  Shape shape;
  for (std::size_t at = 1; (at = text.find_first_not_of(" \t\f\r\n,L", at)) < close;) {
    Index size = 0;
    const auto parsed = std::from_chars(text.data() + at, text.data() + close, size);
    if (parsed.ec != std::errc() || size < 0) throw InputError("the .npy header has a broken shape");
    shape.push_back(size);
    at = parsed.ptr - text.data();
  }
  return shape;
}

struct Element {
  explicit Element(std::string_view descr) {
    if (descr.starts_with('[')) throw InputError("a structured array is not a tensor");
    const std::string_view code = descr.substr(1, descr.find_first_of("'\"", 1) - 1);
    if (code.find('O') != std::string_view::npos)
      throw InputError("object arrays hold pickled code and are refused; save numbers");
    const std::string_view type = code.substr(std::min<std::size_t>(1, code.size()));
    const std::initializer_list<std::string_view> known{"f2", "f4", "f8", "i1", "i2", "i4", "i8",
                                                        "u1", "u2", "u4", "u8", "b1", "c8", "c16"};
    if (std::ranges::find(known, type) == known.end()) {
      throw InputError(fmt::format(
          "the .npy dtype '{:.20}' is not a float, complex, integer or bool that specs know", code));
    }
    big_endian = code[0] == '>';
    kind = type[0];
    bytes = kind == 'c' ? (type == "c8" ? 4 : 8) : type[1] - '0';
  }

  bool big_endian;
  char kind;
  std::size_t bytes;  ///< Of a number, or of one part of it.
};

Tensor unpack_integers(std::string_view data, const Shape& shape, const Element& element) {
  const bool is_signed = element.kind == 'i';
  Tensor tensor =
      Tensor::uninitialised(shape, element.bytes < (is_signed ? 8U : 4U) ? DType::int32 : DType::int64);
  const auto spare = static_cast<int>(64 - 8 * element.bytes);
  for (Index i = 0; i < tensor.size(); ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, data.data() + i * element.bytes, element.bytes);
    if (!is_signed && !std::in_range<Index>(bits))
      throw InputError(fmt::format("{} does not fit in int64", bits));
    tensor.writable_integers()[i] =
        is_signed ? static_cast<Index>(bits << spare) >> spare : static_cast<Index>(bits);
  }
  return tensor;
}

}  // namespace

NpyArray parse_npy(std::string_view bytes) {
  if (bytes.starts_with("PK"))
    throw InputError("this is an .npz archive; save the one array with numpy.save");
  if (!bytes.starts_with("\x93NUMPY") || bytes.size() < 12) throw InputError("this is not a .npy file");
  if (bytes[6] < 1 || bytes[6] > 3)
    throw InputError(fmt::format(".npy version {} is unknown", static_cast<int>(bytes[6])));
  const std::size_t start = bytes[6] == 1 ? 10 : 12;
  std::size_t length = 0;
  std::memcpy(&length, bytes.data() + 8, start - 8);
  if (length > bytes.size() - start) throw InputError("the .npy header is cut short");
  const std::string_view header = bytes.substr(start, length);
  const Element element(header_value(header, "descr"));
  const std::string_view order = header_value(header, "fortran_order");
  const bool column_major = order.starts_with("True");
  if (!column_major && !order.starts_with("False"))
    throw InputError("the .npy header's fortran_order is neither True nor False");
  std::vector<Index> sizes = parse_shape(header_value(header, "shape")).sizes();
  if (column_major) std::ranges::reverse(sizes);
  const bool is_complex = element.kind == 'c';
  const Shape stored = is_complex ? Shape(sizes) + Shape{2} : Shape(sizes);
  charge_elements(stored);

  std::string_view data = bytes.substr(start + length);
  if (data.size() != stored.size() * element.bytes) {
    throw InputError(fmt::format("the .npy header promises {} bytes of data, but there are {}",
                                 stored.size() * element.bytes, data.size()));
  }
  std::string swapped;
  if (element.big_endian) {
    swapped = data;
    for (char* at = swapped.data(); at != swapped.data() + swapped.size(); at += element.bytes)
      std::reverse(at, at + element.bytes);
    data = swapped;
  }
  const DType real =
      element.bytes == 8 ? DType::float64 : (element.bytes == 4 ? DType::float32 : DType::float16);
  Tensor tensor = element.kind == 'i' || element.kind == 'u'
                      ? unpack_integers(data, stored, element)
                      : unpack(data.data(), stored, element.kind == 'b' ? DType::boolean : real);
  if (!column_major) return {tensor, is_complex};
  std::iota(sizes.rbegin(), sizes.rend(), 0);
  if (is_complex) sizes.push_back(std::ssize(sizes));
  return {permute(tensor, sizes), is_complex};
}

}  // namespace gradcheck
