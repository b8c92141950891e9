#include "checkers/values/compare/excess.h"

#include "checkers/values/compare/numbers.h"

namespace gradcheck {
namespace {

using Group = std::vector<Index>;

/// Cuts a tensor into slices: entry i lies in slice i / stride % count.
struct Cut {
  Index stride;
  Index count;

  [[nodiscard]] Index slice_of(Index i) const { return i / stride % count; }
};

std::vector<Cut> cuts_of(const Shape& shape) {
  std::vector<Cut> cuts;
  const auto add = [&](Index stride, Index count) {
    if (count > 1 && count < shape.size()) cuts.push_back({stride, count});
  };
  for (int axis = 0; axis < shape.rank(); ++axis) add(shape.size(axis + 1, shape.rank()), shape[axis]);
  if (shape.rank() > 2 && shape.size() > 0) add(shape.last(), shape.size() / shape.last());
  add(model::run_of_entries, (shape.size() + model::run_of_entries - 1) / model::run_of_entries);
  return cuts;
}

double quantile_of(std::vector<double> values, double share) {
  if (values.empty()) return 0;
  const auto at = values.begin() + static_cast<Index>(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

/// Chernoff's bound on the chance of `hits` or more in `count` draws at the given rate.
double chance_of(double hits, double count, double rate) {
  const double share = hits / count;
  if (share <= rate) return 1;
  const double of_misses = hits < count ? (count - hits) * std::log((1 - share) / (1 - rate)) : 0;
  return std::exp(-hits * std::log(share / rate) - of_misses);
}

/// A weighted sum of a group's errors that is near zero for rounding.
class Lean {
 public:
  enum class Way {
    along_large,  ///< The factor, as the large entries show it.
    along_all,    ///< The factor, with each entry weighed by how well it is known.
    one_sign,     ///< The mean error, in deviations.
  };

  Lean(const Field& field, const Group& group, Way way) : field_(field), group_(group), way_(way) {
    weights_.reserve(group.size());
    double total = 0;
    for (const Index i : group) {
      const double unit = way == Way::along_large ? field.typical : field.pooled(i);
      weights_.push_back(direction(i) / unit / unit);
      total += weights_.back() * direction(i);
    }
    for (double& weight : weights_) weight = total > 0 ? weight / total : 0;
    value = sum([&](Index i) { return field.error(i); });
  }

  /// What rounded constants can do: one that scales the result, and one more anywhere.
  [[nodiscard]] double shared() const {
    const double of_result = size_sum([&](Index i) { return field_.truth.floats()[i]; });
    double of_any = of_result;
    for (const Tensor& move : field_.noise.of_constants)
      of_any = std::max(of_any, std::abs(sum([&](Index i) { return move.floats()[i]; })));
    const double share = way_ == Way::one_sign ? model::shared_of_one_sign : model::shared_along_gradient;
    return std::max(field_.steps.shared * (of_result + of_any),
                    share * size_sum([&](Index i) { return field_.pooled(i); }));
  }

  [[nodiscard]] double deviation() const {
    double variance = std::pow(own_deviation(), 2);
    for (std::size_t k = 0; k < field_.samples(); ++k)
      variance += std::pow(sum([&](Index i) { return field_.sample(k, i); }), 2) /
                  static_cast<double>(field_.samples());
    return std::sqrt(variance);
  }

  [[nodiscard]] double own_deviation() const {
    double variance = 0;
    for (std::size_t k = 0; k < group_.size(); ++k)
      variance += std::pow(weights_[k] * field_.own[group_[k]], 2);
    return std::sqrt(variance);
  }

  /// The deviation that the disagreement of the slices shows, as each row may have a rounded value of its
  /// own.
  [[nodiscard]] double deviation_among(const Cut& cut) const {
    std::vector<double> parts(cut.count);
    for (std::size_t k = 0; k < group_.size(); ++k)
      parts[cut.slice_of(group_[k])] +=
          weights_[k] * (field_.error(group_[k]) - value * direction(group_[k]));
    double variance = 0;
    for (const double part : parts) variance += part * part;
    return std::sqrt(variance);
  }

  /// The samples may hold the very roundings that `shared` stands for, so the two are not simply added.
  [[nodiscard]] double allowed(const std::vector<Cut>& cuts) const {
    double seen = own_deviation();
    for (const Cut& cut : cuts) {
      if (cut.count >= static_cast<Index>(model::fewest_peers)) seen = std::max(seen, deviation_among(cut));
    }
    const double of_constants = shared();
    return std::max(of_constants + model::pooled_deviations * seen,
                    std::hypot(of_constants, model::pooled_deviations * deviation()));
  }

  /// The entries whose errors point this way.
  [[nodiscard]] Group supporters() const {
    Group found;
    std::ranges::copy_if(group_, std::back_inserter(found),
                         [&](Index i) { return field_.error(i) * direction(i) * value > 0; });
    return found;
  }

  double value = 0;

 private:
  [[nodiscard]] double direction(Index i) const {
    return way_ == Way::one_sign ? field_.pooled(i) : field_.truth.floats()[i];
  }

  template <class Entry>
  [[nodiscard]] double sum(const Entry& entry) const {
    double total = 0;
    for (std::size_t k = 0; k < group_.size(); ++k) total += weights_[k] * entry(group_[k]);
    return total;
  }

  template <class Entry>
  [[nodiscard]] double size_sum(const Entry& entry) const {
    double total = 0;
    for (std::size_t k = 0; k < group_.size(); ++k) total += std::abs(weights_[k] * entry(group_[k]));
    return total;
  }

  const Field& field_;
  const Group& group_;
  Way way_;
  std::vector<double> weights_;
};

/// Entries in which both sides have an exact zero say nothing about rounding.
Group telling_entries(const Field& field) {
  Group found;
  for (Index i = 0; i < field.size(); ++i) {
    if (field.is_judged(i) && (field.got.floats()[i] != 0 || field.truth.floats()[i] != 0))
      found.push_back(i);
  }
  return found;
}

class FieldTests {
 public:
  explicit FieldTests(const Field& field)
      : field_(field), all_(telling_entries(field)), cuts_(cuts_of(field.got.shape())) {}

  [[nodiscard]] std::optional<Excess> lone_entries() const {
    Group wrong = those(all_, [&](Index i) { return !(std::abs(field_.error(i)) <= field_.bound(i)); });
    if (wrong.empty()) return std::nullopt;
    return excess(Excess::Kind::entry, std::move(wrong), 0, 0);
  }

  /// Only a named oracle says how accurate the op is meant to be.
  [[nodiscard]] std::optional<Excess> scatter() const {
    if (std::ssize(all_) < model::fewest_pooled || field_.basis.kin != Kin::named) return std::nullopt;
    // A common factor is one error, however many entries have it.
    const double factor = Lean(field_, all_, Lean::Way::along_all).value;
    const auto pooled_deviations = [&](Index i) {
      return std::abs(field_.error(i) - factor * field_.truth.floats()[i]) / field_.pooled(i);
    };
    std::vector<double> sizes(all_.size());
    std::ranges::transform(all_, sizes.begin(), pooled_deviations);
    const double level = quantile_of(std::move(sizes), 0.5) / model::median_deviation;
    if (level <= model::scatter_margin) return std::nullopt;
    const double allowed = model::scatter_margin * noisiest_of(all_);
    if (level <= allowed) return std::nullopt;
    return excess(
        Excess::Kind::scatter,
        those(all_, [&](Index i) { return pooled_deviations(i) > allowed * model::median_deviation; }), level,
        allowed);
  }

  [[nodiscard]] std::optional<Excess> leans() const {
    std::optional<Excess> found;
    for (const Lean::Way way : {Lean::Way::along_large, Lean::Way::along_all, Lean::Way::one_sign})
      found = found ? found : lean(all_, way);
    if (found) return found;
    // A few large entries, such as a loss has at its labels, would outweigh all the others.
    const Group bulk =
        those(all_, [&](Index i) { return std::abs(field_.truth.floats()[i]) <= field_.typical; });
    const bool has_few_large = static_cast<double>(all_.size() - bulk.size()) <=
                               model::few_large_share * static_cast<double>(all_.size());
    return has_few_large ? lean(bulk, Lean::Way::along_all) : std::nullopt;
  }

  [[nodiscard]] std::optional<Excess> slices() const {
    std::optional<Excess> found;
    for (std::size_t k = 0; k < cuts_.size() && !found; ++k) {
      std::vector<Group> groups(cuts_[k].count);
      for (const Index i : all_) groups[cuts_[k].slice_of(i)].push_back(i);
      std::erase_if(groups, [](const Group& slice) { return slice.empty(); });
      found = odd_slice(groups);
      found = found ? found : slice_factor(groups);
    }
    return found;
  }

 private:
  [[nodiscard]] double deviations(Index i) const {
    return std::isnan(field_.error(i)) ? infinity : std::abs(field_.error(i)) / field_.deviation[i];
  }

  [[nodiscard]] Excess excess(Excess::Kind kind, Group entries, double measured, double allowed) const {
    std::ranges::stable_sort(entries, std::greater(), [&](Index i) {
      return std::isnan(field_.error(i)) ? infinity : std::abs(field_.error(i)) / field_.bound(i);
    });
    return {kind, std::move(entries), measured, allowed};
  }

  template <class Predicate>
  static Group those(const Group& group, const Predicate& holds) {
    Group found;
    std::ranges::copy_if(group, std::back_inserter(found), holds);
    return found;
  }

  /// The size of a group's noisiest sample, in deviations. It is above 1 where the entries move as one.
  [[nodiscard]] double noisiest_of(const Group& group) const {
    double noisiest = 1;
    for (std::size_t k = 0; k < field_.samples(); ++k) {
      double squares = 0;
      for (const Index i : group) squares += std::pow(field_.sample(k, i) / field_.deviation[i], 2);
      noisiest = std::max(noisiest, std::sqrt(squares / static_cast<double>(group.size())));
    }
    return noisiest;
  }

  [[nodiscard]] std::optional<Excess> lean(const Group& group, Lean::Way way) const {
    if (std::ssize(group) < model::fewest_pooled || field_.typical == 0) return std::nullopt;
    const Lean whole(field_, group, way);
    if (!(std::abs(whole.value) > whole.shared())) return std::nullopt;
    const double allowed = whole.allowed(cuts_);
    if (!(std::abs(whole.value) > allowed)) return std::nullopt;
    return excess(way == Lean::Way::one_sign ? Excess::Kind::offset : Excess::Kind::factor,
                  whole.supporters(), whole.value, allowed);
  }

  [[nodiscard]] std::optional<Excess> odd_slice(const std::vector<Group>& slices) const {
    const auto beyond = [&](const Group& group, double limit) {
      return those(group, [&](Index i) { return deviations(i) > limit; });
    };
    const auto median_of = [&](const Group& slice) {
      std::vector<double> sizes(slice.size());
      std::ranges::transform(slice, sizes.begin(), [&](Index i) { return deviations(i); });
      return quantile_of(std::move(sizes), 0.5);
    };
    const auto outliers = static_cast<double>(beyond(all_, model::outlier_margin).size());
    std::optional<double> usual;
    for (const Group& slice : slices) {
      const auto count = static_cast<double>(slice.size());
      const auto own_outliers = static_cast<double>(beyond(slice, model::outlier_margin).size());
      const double rate =
          std::max((outliers - own_outliers) / std::max(static_cast<double>(all_.size()) - count, 1.0),
                   model::least_outlier_rate);
      const auto stands_out = [&](double hits) {
        return hits >= model::slice_share * count && chance_of(hits, count, rate) <= model::slice_chance;
      };
      if (!stands_out(own_outliers)) continue;
      if (!usual) {
        std::vector<double> medians(slices.size());
        std::ranges::transform(slices, medians.begin(), median_of);
        usual = quantile_of(std::move(medians), 0.5);
      }
      const double allowed =
          std::max(model::outlier_margin * noisiest_of(slice), model::slice_contrast * *usual);
      Group wrong = beyond(slice, allowed);
      if (!stands_out(static_cast<double>(wrong.size()))) continue;
      const double level = median_of(wrong);
      return excess(Excess::Kind::slice, std::move(wrong), level, allowed);
    }
    return std::nullopt;
  }

  /// Small slopes that come from a rounded output are right only absolutely, and all err one way.
  [[nodiscard]] bool is_saturated(const Group& slice) const {
    return std::ranges::all_of(slice, [&](Index i) {
      return std::abs(field_.truth.floats()[i]) < model::saturated_share * field_.typical &&
             std::abs(field_.error(i)) <= field_.lone_floor();
    });
  }

  [[nodiscard]] std::optional<Excess> slice_factor(const std::vector<Group>& slices) const {
    std::vector<Lean> leans;
    std::vector<double> sizes;
    for (const Group& slice : slices) {
      if (std::ssize(slice) >= model::fewest_pooled && !is_saturated(slice))
        sizes.push_back(std::abs(leans.emplace_back(field_, slice, Lean::Way::along_all).value));
    }
    const double of_peers =
        sizes.size() < model::fewest_peers ? 0 : model::slice_factor_contrast * quantile_of(sizes, 1.0 / 3);
    for (const Lean& slice : leans) {
      if (std::abs(slice.value) <= std::max(of_peers, field_.steps.shared)) continue;
      const double allowed =
          model::slice_factor_margin * slice.shared() + model::pooled_deviations * slice.deviation();
      if (std::abs(slice.value) > allowed)
        return excess(Excess::Kind::slice_factor, slice.supporters(), slice.value, allowed);
    }
    return std::nullopt;
  }

  const Field& field_;
  Group all_;
  std::vector<Cut> cuts_;
};

}  // namespace

double Excess::bound(const Field& field, Index i) const {
  switch (kind) {
    case Kind::entry: return field.bound(i) + field.forgiven;
    case Kind::slice: return allowed * field.deviation[i];
    case Kind::scatter: return allowed * model::median_deviation * field.pooled(i);
    case Kind::offset: return allowed * field.pooled(i);
    default: return allowed * std::abs(field.truth.floats()[i]);
  }
}

std::string Excess::describe() const {
  switch (kind) {
    case Kind::entry: return "";
    case Kind::slice:
      return fmt::format(
          "{} entries in the slice of this one are off by about {:.2g} times what rounding typically "
          "does there, and the other slices are not",
          entries.size(), measured);
    case Kind::scatter:
      return fmt::format(
          "the errors are {:.2g} times as large as rounding typically makes them, and {:.2g} times is "
          "the most that it can",
          measured, allowed);
    case Kind::offset:
      return fmt::format(
          "the entries are too {} on average, by {:.2g} times a typical rounding error, where rounding "
          "is centred",
          measured > 0 ? "high" : "low", std::abs(measured));
    default:
      return fmt::format("together, the entries{} are {:.3g}% too {}, and rounding explains {:.2g}%",
                         kind == Kind::factor ? "" : " in the slice of this one", 100 * std::abs(measured),
                         measured > 0 ? "large" : "small", 100 * allowed);
  }
}

std::optional<Excess> find_excess(const Field& field) {
  const FieldTests tests(field);
  std::optional<Excess> found;
  for (const auto test :
       {&FieldTests::lone_entries, &FieldTests::leans, &FieldTests::scatter, &FieldTests::slices})
    found = found ? found : (tests.*test)();
  return found;
}

std::optional<Excess> find_lone_entries(const Field& field) { return FieldTests(field).lone_entries(); }
std::optional<Excess> find_scatter(const Field& field) { return FieldTests(field).scatter(); }
std::optional<Excess> find_lean(const Field& field) { return FieldTests(field).leans(); }
std::optional<Excess> find_odd_slice(const Field& field) { return FieldTests(field).slices(); }

std::pair<double, double> common_factor(const Field& field) {
  const Group all = telling_entries(field);
  if (std::ssize(all) < model::fewest_pooled || field.typical == 0) return {0, infinity};
  const std::vector<Cut> cuts = cuts_of(field.got.shape());
  const Lean large(field, all, Lean::Way::along_large);
  const Lean weighed(field, all, Lean::Way::along_all);
  return {weighed.value, std::min(large.allowed(cuts), weighed.allowed(cuts))};
}

}  // namespace gradcheck
