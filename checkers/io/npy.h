#pragma once

#include <string_view>

#include "ops/tensor.h"

namespace gradcheck {

struct NpyArray {
  Tensor values;
  bool is_complex = false;  ///< Then the values have one more axis, for the two parts.
};

/// Reads a NumPy file of header version 1 to 3, in either order and byte order. Small and unsigned
/// integers are widened. Throws InputError for anything but plain numbers, or OpError at a limit.
NpyArray parse_npy(std::string_view bytes);

}  // namespace gradcheck
