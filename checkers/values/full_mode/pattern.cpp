#include "checkers/values/full_mode/pattern.h"

#include <numeric>
#include <unordered_map>

#include "ops/vectorise.h"

namespace gradcheck {
namespace {

/// An element's flat index is a number in mixed radix: a digit for each axis, and several for a long one.
/// Moving all elements with one value of one digit shows which outputs depend on any of them, so the
/// sum of the radices, and not their product, is the number of calls.
struct Digit {
  Index radix;
  Index stride;  ///< In the flat index, after padding each long axis up to its digits.
  Index first_test;
};

class Digits {
 public:
  explicit Digits(const Shape& shape) : shape_(shape) {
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

  /// The real flat index of a padded one, or -1 in the padding.
  [[nodiscard]] Index real_index(Index padded) const {
    if (!is_padded_) return padded;
    Index index = 0;
    Index stride = 1;
    for (int axis = shape_.rank() - 1; axis >= 0; padded /= padded_[axis], stride *= shape_[axis--]) {
      if (padded % padded_[axis] >= shape_[axis]) return -1;
      index += padded % padded_[axis] * stride;
    }
    return index;
  }

  [[nodiscard]] Elements slab(Index test) const {
    const Digit& digit = *std::prev(std::upper_bound(
        digits.begin(), digits.end(), test, [](Index t, const Digit& d) { return t < d.first_test; }));
    std::vector<Index> members;
    members.reserve(total_ / digit.radix);
    for (Index start = (test - digit.first_test) * digit.stride; start < total_;
         start += digit.radix * digit.stride) {
      for (Index padded = start; padded < start + digit.stride; ++padded) {
        if (const Index index = real_index(padded); index >= 0) members.push_back(index);
      }
    }
    return Elements(std::move(members));
  }

  std::vector<Digit> digits;
  Index tests = 0;

 private:
  Shape shape_;
  std::array<Index, max_rank> padded_{};
  bool is_padded_ = false;
  Index total_ = 1;
};

GRADCHECK_VECTORISED void mark_moved(const double* __restrict moved, const double* __restrict y, Index count,
                                     std::uint64_t bit, std::uint64_t* __restrict marks) {
  for (Index j = 0; j < count; ++j) marks[j] |= moved[j] != y[j] ? bit : 0;
}

constexpr Index tests_per_word = 32;
using Marks = std::vector<std::vector<std::uint64_t>>;  ///< [test / tests_per_word][output]

Marks run_tests(const Subject& subject, int place, const Digits& digits, std::uint64_t seed) {
  const double h = model::pattern_step(subject.precision());
  const Index batch = std::clamp<Index>(
      (subject.info().thread_safe ? 1 : 8) * chunk_elements / subject.size(), 1, tests_per_word);
  Marks marks((digits.tests + tests_per_word - 1) / tests_per_word);
  // Steps that cancel exactly would hide a dependency. In float32 that happens, so each test runs twice.
  const int rounds = subject.precision() == DType::float64 ? 1 : 2;
  const auto run_word = [&](Index word, std::uint64_t stream) {
    marks[word].resize(subject.y.size());
    const Index end = std::min(digits.tests, (word + 1) * tests_per_word);
    for (Index test = word * tests_per_word; test < end;) {
      std::vector<Point> points;
      for (Index k = test; k < std::min(end, test + batch); ++k)
        points.push_back(point_along(subject, {{place, digits.slab(k), random_bits(stream, k), 48}}, h));
      for (const Tensor& moved : subject.forward(std::move(points))) {
        mark_moved(moved.floats().data(), subject.y.floats().data(), moved.size(),
                   std::uint64_t{1} << (test++ % tests_per_word), marks[word].data());
      }
    }
  };
  for (int round = 0; round < rounds; ++round) {
    for_each_task(subject, std::ssize(marks), [&](Index word) { run_word(word, random_bits(seed, round)); });
  }
  return marks;
}

/// The elements all of whose digits moved the output; nothing if there are more than `most`.
std::optional<std::vector<std::uint32_t>> candidates(const Digits& digits, const Marks& marks, Index output,
                                                     Index most) {
  std::vector<Index> padded{0};
  std::vector<Index> longer;
  for (const Digit& digit : digits.digits) {
    longer.clear();
    const Index end = digit.first_test + digit.radix;
    for (Index test = digit.first_test; test < end; ++test) {
      const std::uint64_t rest = marks[test / tests_per_word][output] >> (test % tests_per_word);
      if (rest == 0) test += tests_per_word - 1 - test % tests_per_word;
      if ((rest & 1) == 0) continue;
      for (const Index lower : padded) longer.push_back(lower + (test - digit.first_test) * digit.stride);
      if (std::ssize(longer) > most) return std::nullopt;
    }
    padded.swap(longer);
  }
  std::vector<std::uint32_t> columns;
  columns.reserve(padded.size());
  for (const Index index : padded) {
    if (const Index real = digits.real_index(index); real >= 0)
      columns.push_back(static_cast<std::uint32_t>(real));
  }
  return columns;
}

/// The colours taken so far.
class Palette {
 public:
  void clear() { words_.clear(); }
  void merge(const Palette& other) {
    if (words_.size() < other.words_.size()) words_.resize(other.words_.size());
    for (std::size_t k = 0; k < other.words_.size(); ++k) words_[k] |= other.words_[k];
  }
  void take(std::size_t colour) {
    if (words_.size() <= colour / 64) words_.resize(colour / 64 + 1);
    words_[colour / 64] |= std::uint64_t{1} << (colour % 64);
  }
  [[nodiscard]] std::size_t first_free() const {
    std::size_t k = 0;
    while (k < words_.size() && words_[k] == ~std::uint64_t{0}) ++k;
    return 64 * k + (k < words_.size() ? std::countr_one(words_[k]) : 0);
  }

 private:
  std::vector<std::uint64_t> words_;
};

}  // namespace

Pattern::Pattern(const Subject& subject, int place, std::uint64_t seed)
    : group_of(subject.y.size()), groups_of(subject.input(place).size()) {
  const Digits digits(subject.input(place).shape());
  const Marks marks = run_tests(subject, place, digits, seed);
  // Should two sets of marks share a hash, the test of the pattern that follows will notice.
  std::unordered_map<std::uint64_t, std::uint32_t> by_marks;
  by_marks.reserve(group_of.size());
  Index room = std::max<Index>(Index{1} << 23, 2 * subject.size());
  for (std::uint32_t j = 0; j < group_of.size() && room >= 0; ++j) {
    std::uint64_t hash = 0;
    for (const std::vector<std::uint64_t>& word : marks) hash = random_bits(hash, word[j]);
    const auto [entry, is_new] = by_marks.try_emplace(hash, static_cast<std::uint32_t>(groups.size()));
    if (is_new) {
      std::optional<std::vector<std::uint32_t>> columns = candidates(digits, marks, j, room);
      room -= columns ? std::ssize(*columns) : room + 1;
      groups.push_back({{}, std::move(columns).value_or(std::vector<std::uint32_t>())});
    }
    group_of[j] = entry->second;
    groups[entry->second].outputs.push_back(j);
  }
  if (room < 0) {
    // Too irregular to store: call it dense.
    groups.assign(
        1, {std::vector<std::uint32_t>(group_of.size()), std::vector<std::uint32_t>(groups_of.size())});
    std::iota(groups[0].outputs.begin(), groups[0].outputs.end(), 0);
    std::iota(groups[0].columns.begin(), groups[0].columns.end(), 0);
    std::ranges::fill(group_of, 0);
  }
  for (std::uint32_t g = 0; g < groups.size(); ++g) {
    for (const std::uint32_t column : groups[g].columns) groups_of[column].push_back(g);
  }
  colour_columns();
  colour_rows();
}

void Pattern::colour_columns() {
  std::vector<Palette> taken(groups.size());
  Palette blocked;
  for (Index column = 0; column < std::ssize(groups_of); ++column) {
    blocked.clear();
    for (const std::uint32_t g : groups_of[column]) blocked.merge(taken[g]);
    const std::size_t colour = blocked.first_free();
    for (const std::uint32_t g : groups_of[column]) taken[g].take(colour);
    if (column_colours.size() <= colour) column_colours.resize(colour + 1);
    column_colours[colour].push_back(column);
  }
}

void Pattern::colour_rows() {
  std::vector<Palette> taken(groups_of.size());
  Palette blocked;
  Palette own;
  for (const Group& group : groups) {
    blocked.clear();
    own.clear();
    for (const std::uint32_t column : group.columns) blocked.merge(taken[column]);
    for (const std::uint32_t output : group.outputs) {
      const std::size_t colour = blocked.first_free();
      if (!group.columns.empty()) blocked.take(colour);
      own.take(colour);
      if (row_colours.size() <= colour) row_colours.resize(colour + 1);
      row_colours[colour].push_back(output);
    }
    for (const std::uint32_t column : group.columns) taken[column].merge(own);
  }
}

}  // namespace gradcheck
