#include "ops/sketch.h"

namespace gradcheck {

Sketch::Sketch(Draw& choices, const Signature& signature, bool edges, Reach reach)
    : draw(choices),
      signature_(signature),
      index_dtype_(choices.one_in(2) ? DType::int64 : DType::int32),
      reach_(reach) {
  inputs.reserve(signature.inputs.size());
  if (!edges) return;
  using enum ValueStyle;
  style = draw.pick({plain, plain, plain, plain, plain, zeros, ties, extreme});
  if (reach == Reach::long_axis || reach == Reach::many_repeats)
    sizes_before_stretch_ = draw.pick({0, 1, 2, 3, 0, 1, 2, 4});
  if (reach != Reach::usual) return;
  const Index sizes = draw.below(8);
  may_be_empty_ = sizes == 7;
  may_be_long_ = sizes == 5 || sizes == 6;
}

Index Sketch::small_size(Index minimum) {
  if (may_be_empty_ && minimum == 0 && draw.one_in(3)) return 0;
  if (reach_ != Reach::usual) return std::max(minimum, draw.pick<Index>({1, 2, 2, 3}));
  return std::max(minimum, draw.pick<Index>({1, 2, 3, 4, 2, 3, 5}));
}

Index Sketch::stretched_size() {
  if (reach_ == Reach::many_repeats) return draw.pick<Index>({300, 257, 256, 130, 520, 700});
  return draw.pick<Index>({70000, 65537, 32769, 70000, 40000, 65536, 32768, 4097, 1025});
}

Index Sketch::size_up_to(Index most, Index minimum) {
  const Index drawn = size(minimum);
  return reach_ == Reach::long_axis ? drawn : std::min(drawn, most);
}

int Sketch::draw_rank(int lowest, int highest) {
  constexpr int highest_stretched = 8;
  // A shape of up to two axes is mostly a part of another, such as a batch or the indices.
  const bool is_part = highest <= 2;
  if (reach_ != Reach::high_rank || lowest >= highest || (is_part && !draw.one_in(2)))
    return draw.small(lowest, std::max(lowest, highest));
  return is_part ? draw.small(3, highest_stretched - 2) : draw.small(5, highest_stretched);
}

Index Sketch::size(Index minimum) {
  if (sizes_before_stretch_-- == 0) return stretched_size();
  if (!may_be_long_ || !draw.one_in(2)) return small_size(minimum);
  may_be_long_ = false;
  const auto boundary = draw.pick<Index>({8, 16, 8, 16, 64, 256});
  return std::max(minimum, boundary + draw.between(-1, 1));
}

Shape Sketch::shape(int lowest_rank, int highest_rank, Index minimum_size) {
  // Sizes are drawn from the last axis, where vector loops run; high ranks get small sizes.
  constexpr Index roomy = 96;
  Shape result;
  for (int left = draw_rank(lowest_rank, highest_rank); left > 0; --left) {
    const Index next =
        result.size() < roomy ? size(minimum_size) : std::max(minimum_size, draw.between(1, 2));
    result = Shape{next} + result;
  }
  return result;
}

Shape Sketch::broadcastable(const Shape& full) {
  if (!draw.one_in(2)) return full;
  Shape result = full.from(draw.one_in(2) ? draw.small(0, full.rank()) : 0);
  for (int place = 0; place < result.rank(); ++place) {
    if (draw.one_in(3)) result = result.with(place, 1);
  }
  return result;
}

Index Sketch::spell(int axis, int rank) { return axis < rank && draw.one_in(3) ? axis - rank : axis; }

int Sketch::axis(int rank) {
  const int chosen = draw.small(0, rank - 1);
  set("axis", spell(chosen, rank));
  return chosen;
}

void Sketch::axes(const char* name, int rank, bool allow_null) {
  if (allow_null && draw.below(4) == 0) return;
  std::vector<Index> chosen;
  for (int place = 0; place < rank; ++place) {
    if (draw.one_in(2)) chosen.push_back(spell(place, rank));
  }
  if (draw.one_in(3)) std::ranges::reverse(chosen);
  set(name, chosen);
}

bool Sketch::flag(const char* name) {
  const bool on = draw.one_in(2);
  if (on) set(name, true);
  return on;
}

void Sketch::input(std::string_view name, const Shape& shape) {
  const int place = signature_.position(name).value();
  const InputKind kind = signature_.kind(name);
  const DType other = kind == InputKind::boolean ? DType::boolean : index_dtype_;
  if (std::ssize(inputs) <= place) inputs.resize(place + 1);
  inputs[place] = Tensor::placeholder(shape, kind == InputKind::real ? DType::float64 : other);
}

}  // namespace gradcheck
