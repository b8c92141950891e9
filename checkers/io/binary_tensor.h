#pragma once

#include "ops/tensor.h"

// Tensors as packed little-endian elements of their true dtype.
namespace gradcheck {

inline std::size_t packed_size(const Tensor& tensor) { return tensor.size() * byte_size(tensor.dtype()); }

void pack(const Tensor& tensor, void* bytes);
Tensor unpack(const void* bytes, const Shape& shape, DType dtype);

}  // namespace gradcheck
