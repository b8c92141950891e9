#pragma once

#include <string>

#include "ops/attribute.h"
#include "ops/draw.h"
#include "ops/signature.h"
#include "ops/tensor.h"

namespace gradcheck {

/// Values that faults gather around.
enum class ValueStyle { plain, zeros, ties, extreme };

/// What a generator may stretch beyond its usual small shapes.
enum class Reach {
  usual,
  high_rank,    ///< Up to 8.
  long_axis,    ///< Up to 70,000.
  many_repeats  ///< Hundreds of one index.
};

/// What an op's generator fills in: the shapes and attributes of one call. Values come later.
class Sketch {
 public:
  /// `edges` adds empty axes, block-boundary sizes and awkward values to the choices.
  Sketch(Draw& choices, const Signature& signature, bool edges, Reach reach = Reach::usual);

  /// Mostly 1 to 4; in some calls 0, and in some one size lies beside 8, 16, 64 or 256.
  Index size(Index minimum = 0);
  /// For ops whose work grows quickly: no more than `most`, unless the reach is a long axis.
  Index size_up_to(Index most, Index minimum = 0);
  Index small_size(Index minimum = 0);
  Shape shape(int lowest_rank = 0, int highest_rank = 3, Index minimum_size = 0);
  /// A shape that broadcasts to `full`.
  Shape broadcastable(const Shape& full);
  /// `axis`, or its negative spelling.
  Index spell(int axis, int rank);
  /// Draws the attribute "axis" and returns it normalised.
  int axis(int rank);
  /// Draws a list of distinct axes, or null for all of them.
  void axes(const char* name, int rank, bool allow_null = true);
  bool flag(const char* name);

  void input(std::string_view name, const Shape& shape);
  void set(const char* name, Attribute value) { attributes[name] = std::move(value); }

  Draw& draw;
  ValueStyle style = ValueStyle::plain;
  Tensors inputs;  ///< Placeholders, in the signature's order.
  Attributes attributes;
  std::vector<int> wrt;  ///< Positions; empty for every float input.

 private:
  Index stretched_size();
  int draw_rank(int lowest, int highest);

  const Signature& signature_;
  DType index_dtype_;
  Reach reach_;
  /// How many sizes come before the stretched one. Negative if none is to come.
  Index sizes_before_stretch_ = -1;
  bool may_be_empty_ = false;
  bool may_be_long_ = false;
};

}  // namespace gradcheck
