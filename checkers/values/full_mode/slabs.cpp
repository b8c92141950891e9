#include "checkers/values/full_mode/slabs.h"

#include "ops/vectorise.h"

namespace gradcheck {
namespace {

struct Slab {
  const Digit* digit;
  std::vector<Index> values;
};

/// A bit for each output.
using Moved = std::vector<std::uint64_t>;
constexpr Index outputs_per_word = 64;

GRADCHECK_VECTORISED void mark_moved(const double* __restrict moved, const double* __restrict y, Index count,
                                     std::uint64_t* __restrict words) {
  for (Index first = 0; first < count; first += outputs_per_word) {
    const Index length = std::min(outputs_per_word, count - first);
    std::uint64_t word = 0;
    for (Index k = 0; k < length; ++k)
      word |= static_cast<std::uint64_t>(moved[first + k] != y[first + k]) << k;
    words[first / outputs_per_word] |= word;
  }
}

/// A long digit's values are first laid out in a square, and its rows and columns are moved. An output may
/// depend on a value only if it moved with both, and a few values on their own show whether that is too many.
struct Square {
  explicit Square(Index values)
      : radix(values),
        side(static_cast<Index>(std::ceil(std::sqrt(values)))),
        rows((values + side - 1) / side) {}

  [[nodiscard]] Index slabs() const { return side + rows + model::pattern_samples; }
  [[nodiscard]] bool pays() const { return 2 * slabs() <= radix; }
  [[nodiscard]] Index sample(Index k) const { return (2 * k + 1) * radix / (2 * model::pattern_samples); }

  /// Of the columns, then the rows, then the samples.
  [[nodiscard]] std::vector<Index> values_in(Index slab) const {
    if (slab >= side + rows) return {sample(slab - side - rows)};
    const bool is_column = slab < side;
    const Index first = is_column ? slab : (slab - side) * side;
    std::vector<Index> values;
    for (Index v = first; v < radix && std::ssize(values) < side; v += is_column ? side : 1)
      values.push_back(v);
    return values;
  }

  [[nodiscard]] Moved inferred(std::span<const Moved> moved, Index value) const {
    Moved both = moved[value % side];
    std::ranges::transform(both, moved[side + value / side], both.begin(), std::bit_and());
    return both;
  }

  [[nodiscard]] bool is_exact(std::span<const Moved> moved) const {
    for (Index k = 0; k < model::pattern_samples; ++k) {
      if (inferred(moved, sample(k)) != moved[side + rows + k]) return false;
    }
    return true;
  }

  Index radix;
  Index side;
  Index rows;
};

std::vector<Moved> move_slabs(const Subject& subject, int place, const Digits& digits,
                              const std::vector<Slab>& slabs, std::uint64_t seed) {
  const double h = model::pattern_step(subject.precision());
  const Index count = std::ssize(slabs);
  const Index batch = queries_in_a_batch(subject);
  std::vector<Moved> moved(count, Moved((subject.y.size() + outputs_per_word - 1) / outputs_per_word));
  // Steps that cancel exactly would hide a dependency. In float32 that happens, so each slab moves twice.
  for (int round = 0; round < (subject.precision() == DType::float64 ? 1 : 2); ++round) {
    for_each_task(subject, (count + batch - 1) / batch, [&](Index task) {
      std::vector<Point> points;
      for (Index k = task * batch; k < std::min(count, (task + 1) * batch); ++k) {
        const Elements slab = digits.slab(*slabs[k].digit, slabs[k].values);
        points.push_back(
            point_along(subject, {{place, slab, random_bits(random_bits(seed, round), k), 48}}, h));
      }
      return [&, task, later = subject.start_forward(std::move(points))] {
        Index k = task * batch;
        for (const Tensor& y : later())
          mark_moved(y.floats().data(), subject.y.floats().data(), y.size(), moved[k++].data());
      };
    });
  }
  return moved;
}

void enter(Marks& marks, Index test, const Moved& moved) {
  std::uint64_t* const outputs = marks[test / tests_per_word].data();
  for (Index word = 0; word < std::ssize(moved); ++word) {
    for (std::uint64_t rest = moved[word]; rest != 0; rest &= rest - 1)
      outputs[word * outputs_per_word + std::countr_zero(rest)] |= std::uint64_t{1}
                                                                   << (test % tests_per_word);
  }
}

}  // namespace

Digits::Digits(const Shape& shape) : shape_(shape) {
  constexpr double longest = 512;
  Index stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const auto size = static_cast<double>(shape[axis]);
    const double count = std::max(1.0, std::ceil(std::log(size) / std::log(longest)));
    const Index radix = count == 1 ? shape[axis] : static_cast<Index>(std::pow(size, 1 / count)) + 1;
    padded_[axis] = 1;
    for (int k = 0; k < count && radix > 1; ++k) {
      digits.push_back({radix, stride, tests});
      tests += radix;
      stride *= radix;
      padded_[axis] *= radix;
    }
    is_padded_ = is_padded_ || padded_[axis] != shape[axis];
  }
  if (digits.empty()) digits.push_back({1, 1, tests++});
  total_ = stride;
}

Elements Digits::slab(const Digit& digit, const std::vector<Index>& values) const {
  std::vector<Index> members;
  members.reserve(total_ / digit.radix * values.size());
  for (Index block = 0; block < total_; block += digit.radix * digit.stride) {
    for (const Index value : values) {
      const Index start = block + value * digit.stride;
      for (Index padded = start; padded < start + digit.stride; ++padded) {
        if (const Index index = real_index(padded); index >= 0) members.push_back(index);
      }
    }
  }
  return Elements(std::move(members));
}

Index queries_in_a_batch(const Subject& subject) {
  return std::clamp<Index>((subject.info().thread_safe ? 1 : 8) * chunk_elements / subject.size(), 1, 32);
}

Marks marks_of_slabs(const Subject& subject, int place, const Digits& digits, std::uint64_t seed) {
  std::vector<Slab> coarse;
  for (const Digit& digit : digits.digits) {
    const Square square(digit.radix);
    for (Index k = 0; square.pays() && k < square.slabs(); ++k)
      coarse.push_back({&digit, square.values_in(k)});
  }
  const std::vector<Moved> by_coarse = move_slabs(subject, place, digits, coarse, seed);

  Marks marks((digits.tests + tests_per_word - 1) / tests_per_word, Marks::value_type(subject.y.size()));
  std::vector<Slab> fine;
  std::span<const Moved> rest = by_coarse;
  for (const Digit& digit : digits.digits) {
    const Square square(digit.radix);
    const bool is_known = square.pays() && square.is_exact(rest);
    for (Index value = 0; value < digit.radix; ++value) {
      if (is_known) {
        enter(marks, digit.first_test + value, square.inferred(rest, value));
      } else {
        fine.push_back({&digit, {value}});
      }
    }
    if (square.pays()) rest = rest.subspan(square.slabs());
  }
  const std::vector<Moved> by_fine = move_slabs(subject, place, digits, fine, ~seed);
  for (std::size_t k = 0; k < fine.size(); ++k)
    enter(marks, fine[k].digit->first_test + fine[k].values[0], by_fine[k]);
  return marks;
}

}  // namespace gradcheck
