#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/buffer.h"
#include "ops/dtype.h"
#include "ops/shape.h"

namespace gradcheck {

struct Origin;

/// A shape, a dtype tag and shared row-major data. Floats of any dtype are stored as double, and
/// integers and booleans as int64. Only the code that makes a tensor writes to it.
class Tensor {
 public:
  /// No tensor at all, as for the upstream gradient of an integer output.
  Tensor() = default;

  static Tensor uninitialised(const Shape& shape, DType dtype = DType::float64);
  static Tensor filled(const Shape& shape, double value, DType dtype = DType::float64);
  static Tensor zeros(const Shape& shape, DType dtype = DType::float64);
  static Tensor of(const Shape& shape, const std::vector<double>& values);
  static Tensor of_integers(const Shape& shape, const std::vector<Index>& values, DType dtype = DType::int64);
  /// A shape and dtype whose values are still to be generated.
  static Tensor placeholder(const Shape& shape, DType dtype);

  explicit operator bool() const { return static_cast<bool>(data_); }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int rank() const { return shape_.rank(); }
  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] bool is_float() const { return gradcheck::is_float(dtype_); }

  [[nodiscard]] std::span<const double> floats() const { return view<const double>(); }
  [[nodiscard]] std::span<const Index> integers() const { return view<const Index>(); }
  std::span<double> writable_floats() { return view<double>(); }
  std::span<Index> writable_integers() { return view<Index>(); }
  /// An element of any dtype.
  [[nodiscard]] double at(Index i) const {
    return is_float() ? floats()[i] : static_cast<double>(integers()[i]);
  }
  [[nodiscard]] bool is_shared() const { return data_.is_shared(); }

  /// These four return tensors that the tape does not know.
  [[nodiscard]] Tensor copy() const;
  [[nodiscard]] Tensor detached() const { return viewed_as(shape_); }
  [[nodiscard]] Tensor viewed_as(const Shape& shape) const;
  /// Floats are rounded. An integer must fit.
  [[nodiscard]] Tensor converted_to(DType dtype) const;

  [[nodiscard]] const std::shared_ptr<const Origin>& origin() const { return origin_; }
  void set_origin(std::shared_ptr<const Origin> origin) { origin_ = std::move(origin); }

 private:
  template <class T>
  [[nodiscard]] std::span<T> view() const {
    return {static_cast<T*>(data_.get()), data_ ? static_cast<std::size_t>(size_) : 0};
  }

  Buffer data_;
  Index size_ = 0;
  std::shared_ptr<const Origin> origin_;
  DType dtype_ = DType::float64;
  Shape shape_;
};

using Tensors = std::vector<Tensor>;

/// Equal shapes and equal bits.
bool identical(const Tensor& a, const Tensor& b);

}  // namespace gradcheck
