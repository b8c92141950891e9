#include "checkers/diagnosis/entry_table.h"

#include <set>

namespace gradcheck {
namespace {

/// How many times smaller than the fault a glance's error must be.
constexpr double glance_margin = 8;
constexpr double short_step = 0x1p-25;

}  // namespace

EntryTable::EntryTable(const Subject& subject, const Subject& exact, bool is_trusted, int place,
                       const Tensor& upstream, const Entry& culprit, std::uint64_t seed)
    : shape(subject.input(place).shape()),
      weights(upstream),
      claimed(subject.gradient(upstream)[place].dense()),
      rounding(subject.precision() == DType::float64
                   ? 4e-7
                   : (subject.precision() == DType::float32 ? 64 : 3) * epsilon(subject.precision())) {
  Subject measured = exact;
  measured.wrt = subject.wrt;
  const Tensor truth = is_trusted ? measured.gradient(upstream)[place].dense() : Tensor();
  const Index affordable =
      std::clamp<Index>((exact.info().thread_safe ? 4'000'000 : 400'000) / subject.size(), 4,
                        exact.info().thread_safe ? 2048 : 256);
  is_complete = shape.size() <= affordable;
  std::set<Index> chosen{culprit.index};
  for (Index k = 0; k < std::min(shape.size(), is_complete ? affordable : std::min<Index>(affordable, 48));
       ++k) {
    chosen.insert(is_complete ? k : static_cast<Index>(random_bits(seed, k) % shape.size()));
  }
  Differencer differencer(measured);
  differencer.looks_for_kinks = true;
  const auto along = [&](Index index) {
    return Direction{
        {place, Elements(std::vector{index}), 0, 0, {scale_of(measured.input(place).floats()[index])}}};
  };
  const auto look = [&](Index index, double step) {
    return step == short_step ? differencer.look(along(index), step) : differencer.glance(along(index));
  };
  // One difference does for an entry if it did for the culprit, whose slope is known, and sees no kink.
  const double per_unit = 1 / scale_of(measured.input(place).floats()[culprit.index]);
  const auto does = [&](double step) {
    const Estimate first = weigh(look(culprit.index, step), upstream);
    const double miss = std::abs(first.value * per_unit - culprit.expected);
    return glance_margin * miss < std::abs(claimed.floats()[culprit.index] - culprit.expected) &&
           miss <= culprit.bound + first.worst_case * per_unit;
  };
  // In a large model some kink is always near, and a ladder is dear.
  const bool is_large = measured.size() > model::large_case && measured.precision() == DType::float64;
  const bool short_steps_do = is_large && does(short_step);
  const bool glances_do = short_steps_do || does(differencer.tuning.glance_step);
  for (const Index index : chosen) {
    const double x = measured.input(place).floats()[index];
    if (!std::isfinite(x)) continue;
    const double known = (is_trusted ? truth : claimed).floats()[index] * scale_of(x);
    Slopes slopes = look(index, short_steps_do ? short_step : differencer.tuning.glance_step);
    Estimate slope = weigh(slopes, upstream);
    const bool agrees =
        std::abs(slope.value - known) <= slope.worst_case && slope.worst_case <= 1e-6 * std::abs(known);
    if (!agrees && !(glances_do && !slopes.is_rough) && (slopes.moved || known != 0 || !is_trusted))
      slope = weigh(slopes = differencer.ladder(along(index)), upstream);
    Entry entry{
        index, claimed.floats()[index], slope.value / scale_of(x), 2 * slope.worst_case / scale_of(x), {}};
    for (Index j = 0; j < slopes.value.size(); ++j) {
      if (std::abs(slopes.value.floats()[j]) > slopes.bound.floats()[j])
        entry.column.emplace_back(j, slopes.value.floats()[j] / scale_of(x));
    }
    entries.push_back(std::move(entry));
  }
  std::vector<double> sizes;
  for (const Entry& entry : entries) {
    if (std::abs(entry.expected) > 4 * entry.bound) sizes.push_back(std::abs(entry.expected));
  }
  std::sort(sizes.begin(), sizes.end());
  typical = sizes.empty() ? 0 : sizes[sizes.size() / 2];
  const double scale = std::max(typical, magnitudes_of(claimed.floats()).mean);
  std::erase_if(entries, [&](const Entry& entry) {
    return entry.index != culprit.index && !(entry.bound <= 0.05 * std::max(std::abs(entry.expected), scale));
  });
  for (Entry& entry : entries)
    entry.bound +=
        rounding * (std::abs(entry.expected) + (subject.precision() == DType::float64 ? 0 : typical));
}

std::string draw_map(const EntryTable& table) {
  const Shape& shape = table.shape;
  const Index width = shape.rank() > 0 ? shape.last() : 1;
  if (!table.is_complete || shape.size() < 2 || width > 40 || shape.size() / width > 16) return "";
  std::string cells(shape.size(), '?');
  for (const EntryTable::Entry& entry : table.entries) cells[entry.index] = entry.is_wrong() ? 'x' : '.';
  std::string map;
  for (Index start = 0; start < shape.size(); start += width) {
    for (Index i = start; i < start + width; ++i) map.append(1, cells[i]).append(" ");
    std::string label =
        shape.rank() > 1 ? bracketed(shape.before(shape.rank() - 1).coordinates(start / width)) : "";
    if (!label.empty()) label.insert(label.size() - 1, ", :");
    map += label.empty() ? "" : " " + label;
    while (map.back() == ' ') map.pop_back();
    if (start + width < shape.size()) map += '\n';
  }
  return map;
}

}  // namespace gradcheck
