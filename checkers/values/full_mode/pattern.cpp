#include "checkers/values/full_mode/pattern.h"

#include <numeric>
#include <unordered_map>

#include "checkers/values/full_mode/slabs.h"

namespace gradcheck {
namespace {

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
  const Marks marks = marks_of_slabs(subject, place, digits, seed);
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
