#include "ops/tensor.h"

#include <cmath>
#include <cstring>

#include "ops/error.h"
#include "ops/limits.h"

namespace gradcheck {

Tensor Tensor::placeholder(const Shape& shape, DType dtype) {
  Tensor tensor;
  tensor.shape_ = shape;
  tensor.size_ = shape.size();
  tensor.dtype_ = dtype;
  return tensor;
}

Tensor Tensor::uninitialised(const Shape& shape, DType dtype) {
  charge_elements(shape);
  Tensor tensor = placeholder(shape, dtype);
  tensor.data_ = Buffer(tensor.size_ * sizeof(double));
  return tensor;
}

Tensor Tensor::zeros(const Shape& shape, DType dtype) {
  Tensor tensor = uninitialised(shape, dtype);
  std::memset(tensor.data_.get(), 0, tensor.size_ * sizeof(double));
  return tensor;
}

Tensor Tensor::filled(const Shape& shape, double value, DType dtype) {
  Tensor tensor = uninitialised(shape, dtype);
  if (tensor.is_float()) {
    std::fill_n(tensor.writable_floats().data(), tensor.size_, value);
  } else {
    std::fill_n(tensor.writable_integers().data(), tensor.size_, static_cast<Index>(value));
  }
  return tensor;
}

Tensor Tensor::of(const Shape& shape, const std::vector<double>& values) {
  require(shape.size() == std::ssize(values), "{} values for shape {}", values.size(), shape);
  Tensor tensor = uninitialised(shape);
  std::copy(values.begin(), values.end(), tensor.writable_floats().begin());
  return tensor;
}

Tensor Tensor::of_integers(const Shape& shape, const std::vector<Index>& values, DType dtype) {
  require(shape.size() == std::ssize(values), "{} values for shape {}", values.size(), shape);
  Tensor tensor = uninitialised(shape, dtype);
  std::copy(values.begin(), values.end(), tensor.writable_integers().begin());
  return tensor;
}

Tensor Tensor::copy() const {
  Tensor tensor = uninitialised(shape_, dtype_);
  if (data_) std::memcpy(tensor.data_.get(), data_.get(), size_ * sizeof(double));
  return tensor;
}

Tensor Tensor::viewed_as(const Shape& shape) const {
  Tensor tensor = placeholder(shape, dtype_);
  require(tensor.size_ == size_, "cannot reshape {} to {}", shape_, shape);
  tensor.data_ = data_;
  return tensor;
}

Tensor Tensor::converted_to(DType dtype) const {
  const bool to_float = gradcheck::is_float(dtype);
  if (!data_ || dtype == dtype_ || (is_float() && dtype == DType::float64)) {
    Tensor same = detached();
    same.dtype_ = dtype;
    return same;
  }
  Tensor tensor = uninitialised(shape_, dtype);
  for (Index i = 0; i < size_; ++i) {
    if (to_float) {
      tensor.writable_floats()[i] = round_to(at(i), dtype);
      continue;
    }
    require(!is_float() || (at(i) == std::floor(at(i)) && std::abs(at(i)) < 0x1p63),
            "{} is not an integer that {} can hold", at(i), name_of(dtype));
    const Index value = is_float() ? static_cast<Index>(at(i)) : integers()[i];
    require(fits(value, dtype), "{} does not fit in {}", value, name_of(dtype));
    tensor.writable_integers()[i] = value;
  }
  return tensor;
}

bool identical(const Tensor& a, const Tensor& b) {
  if (!a || !b) return !a && !b;
  return a.shape() == b.shape() && a.is_float() == b.is_float() &&
         (a.floats().data() == b.floats().data() ||
          std::memcmp(a.floats().data(), b.floats().data(), a.floats().size_bytes()) == 0);
}

}  // namespace gradcheck
