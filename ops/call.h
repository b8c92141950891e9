#pragma once

#include <string_view>

#include "ops/attribute.h"
#include "ops/error.h"
#include "ops/kernels/views.h"
#include "ops/signature.h"
#include "ops/tensor.h"

namespace gradcheck {

/// What becomes of an index out of range. The catalogue raises; the other modes compute what a
/// framework promises, so that it can be held to its promise.
enum class IndexMode { raise, wrap, clamp, drop };

/// The arguments of one application of an op. Accessors check types and name what is wrong.
class Call {
 public:
  /// `inputs` follow the signature's order, and `attributes` are complete. Both must outlive the call.
  Call(const Signature& signature, const Tensors& inputs, const Attributes& attributes,
       IndexMode mode = IndexMode::raise);

  [[nodiscard]] const Tensors& inputs() const { return inputs_; }
  [[nodiscard]] const Tensor& input(std::string_view name) const;
  /// The same, refusing a rank outside [low, high].
  [[nodiscard]] const Tensor& input(std::string_view name, int low, int high = max_rank) const;

  [[nodiscard]] const Attribute& attribute(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const;
  [[nodiscard]] Index integer(std::string_view name) const;
  [[nodiscard]] double number(std::string_view name) const;
  [[nodiscard]] const std::string& text(std::string_view name) const;
  [[nodiscard]] const std::string& choice(std::string_view name,
                                          std::initializer_list<std::string_view> allowed) const;
  /// A list, of `length` entries unless that is negative.
  [[nodiscard]] const Attribute::List& list(std::string_view name, int length = -1) const;
  [[nodiscard]] std::vector<Index> integers(std::string_view name, int length = -1) const;
  [[nodiscard]] Shape shape(std::string_view name) const;
  [[nodiscard]] int axis(std::string_view name, int rank) const;
  /// null is every axis.
  [[nodiscard]] Axes axes(std::string_view name, int rank) const;

  [[nodiscard]] IndexMode index_mode() const { return mode_; }
  /// Element `position` of the integer tensor `indices`, checked against [0, size).
  [[nodiscard]] Index index(const Tensor& indices, Index position, Index size) const {
    const Index value = indices.integers()[position];
    return value >= 0 && value < size ? value : bad_index(indices, position, size);
  }
  /// All of `indices`, checked, as rows for the row kernels.
  [[nodiscard]] Tensor checked_rows(const Tensor& indices, Index size) const;
  /// The flat offsets in `shape` of `count` coordinate tuples, each checked coordinate by coordinate.
  [[nodiscard]] Tensor coordinate_rows(const Tensor& indices, Index count, const Shape& shape) const;

 private:
  [[nodiscard]] Index bad_index(const Tensor& indices, Index position, Index size) const;

  const Signature& signature_;
  const Tensors& inputs_;
  const Attributes& attributes_;
  IndexMode mode_;
};

Index integer_of(const Attribute& value, std::string_view name);
int normalise_axis(Index axis, int rank, std::string_view name);

}  // namespace gradcheck
