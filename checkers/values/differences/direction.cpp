#include "checkers/values/differences/direction.h"

#include "ops/vectorise.h"

namespace gradcheck {
namespace {

inline double random_step(const double* x, Index i, std::uint64_t seed, int bits) {
  return signed_unit(random_bits(seed, i), bits) * scale_of(x[i]);
}

GRADCHECK_VECTORISED void move_stretch(const double* __restrict x, double* __restrict out, Index first,
                                       Index last, double h, std::uint64_t seed, int bits) {
  for (Index i = first; i < last; ++i) out[i] = x[i] + h * random_step(x, i, seed, bits);
}

GRADCHECK_VECTORISED Projection project_stretch(const double* __restrict g, const double* __restrict x,
                                                Index first, Index count, std::uint64_t seed, int bits,
                                                double per_unit) {
  constexpr Index block = 512;
  std::array<double, block> terms;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  Projection total;
  for (Index start = 0; start < count; start += block) {
    const Index length = std::min(block, count - start);
    for (Index k = 0; k < length; ++k)
      terms[k] = g[start + k] * random_step(x, first + start + k, seed, bits);
    total += {sum_of(length, [&](Index k) { return terms[k]; }),
              sum_of(length, [&](Index k) { return (terms[k] * per_unit) * (terms[k] * per_unit); })};
  }
  return total;
}

GRADCHECK_VECTORISED void blend_stretch(const double* x, const double* other, double* __restrict out,
                                        Index count, double share, double factor) {
  for (Index i = 0; i < count; ++i) {
    const double way = share * (other[i] - x[i]);
    out[i] = (x[i] + (std::abs(way) < infinity ? way : 0)) * factor;
  }
}

Edit edit_for(const Subject& subject, const Move& move, double h) {
  const Tensor& x = subject.input(move.place);
  const double* const from = x.floats().data();
  const Index count = move.elements.size();
  Edit edit{subject.wrt[move.place], {}, {}};
  if (move.elements.is_stretch() && move.steps.empty() && 2 * count >= x.size()) {
    edit.values =
        count == x.size() ? Tensor::uninitialised(x.shape()) : x.converted_to(DType::float64).copy();
    parallel_chunks(count, chunk_elements, [&](Index first, Index last) {
      move_stretch(from, edit.values.writable_floats().data(), move.elements[first], move.elements[last], h,
                   move.seed, move.bits);
    });
  } else {
    edit.indices = Tensor::uninitialised({count}, DType::int64);
    edit.values = Tensor::uninitialised({count});
    for (Index k = 0; k < count; ++k) {
      edit.indices.writable_integers()[k] = move.elements[k];
      edit.values.writable_floats()[k] = from[move.elements[k]] + h * move.step(k, from);
    }
  }
  edit.values = edit.values.converted_to(x.dtype());
  return edit;
}

}  // namespace

bool Elements::operator==(const Elements& other) const {
  if (size() != other.size()) return false;
  if (list_ == other.list_ && first_ == other.first_) return true;
  for (Index k = 0; k < size(); ++k) {
    if ((*this)[k] != other[k]) return false;
  }
  return true;
}

std::array<Elements, 2> Elements::halves() const {
  std::array<Elements, 2> parts{*this, *this};
  parts[0].last_ = parts[1].first_ = first_ + size() / 2;
  return parts;
}

Point point_along(const Subject& subject, const Direction& direction, double h) {
  Point point;
  for (const Move& move : direction) point.push_back(edit_for(subject, move, h));
  return point;
}

Tensor disturbed(const Tensor& values, double size, std::uint64_t seed) {
  Tensor moved = values.converted_to(DType::float64).copy();
  for (Index i = 0; i < moved.size(); ++i)
    moved.writable_floats()[i] *= 1 + size * (2 * unit_interval(random_bits(seed, i)) - 1);
  return moved.converted_to(values.dtype());
}

Tensor blended(const Tensor& values, double share, double factor, std::uint64_t seed) {
  const std::span<const double> x = values.floats();
  Tensor moved = Tensor::uninitialised(values.shape());
  const std::span<double> out = moved.writable_floats();
  const Index count = std::ssize(x);
  const Index shift = count > 1 ? 1 + static_cast<Index>(random_bits(seed, 0) % (count - 1)) : 0;
  blend_stretch(x.data(), x.data() + shift, out.data(), count - shift, share, factor);
  blend_stretch(x.data() + count - shift, x.data(), out.data() + count - shift, shift, share, factor);
  return moved.converted_to(values.dtype());
}

Projection project(const Subject& subject, const Claims& claims, const Direction& direction, double unit) {
  Projection total;
  for (const Move& move : direction) {
    const Claim& claim = claims[move.place];
    const double* const x = subject.input(move.place).floats().data();
    if (move.elements.is_stretch() && move.steps.empty()) {
      total += claim.sum([&](Index start, std::span<const double> values) {
        const Index first = std::max(start, move.elements[0]);
        const Index last = std::min(start + std::ssize(values), move.elements[move.elements.size()]);
        return first < last ? project_stretch(&values[first - start], x, first, last - first, move.seed,
                                              move.bits, 1 / unit)
                            : Projection();
      });
      continue;
    }
    for (Index k = 0; k < move.elements.size(); ++k) {
      const double term = claim.at(move.elements[k]) * move.step(k, x);
      total += {term, (term / unit) * (term / unit)};
    }
  }
  return total;
}

}  // namespace gradcheck
