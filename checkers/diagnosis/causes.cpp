#include "checkers/diagnosis/causes.h"

#include <map>
#include <set>

#include "checkers/case/reference.h"
#include "checkers/diagnosis/plotter.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

using Entry = EntryTable::Entry;

/// A pattern is named only if wrong entries at random places would show it this seldom.
constexpr double chance_level = 0.02;

struct Diagnosis {
  Mistake mistake;
  std::string words;
};
using Named = std::optional<Diagnosis>;

class Diagnostician {
 public:
  Diagnostician(const Subject& subject, const Case& checked, const EntryTable& table, int place,
                std::uint64_t seed)
      : subject_(subject), case_(checked), table_(table), shape_(table.shape), place_(place), seed_(seed) {
    for (const Entry& entry : table.entries) {
      if (entry.is_wrong()) wrong_.push_back(&entry);
    }
  }

  /// The more specific a cause, the earlier it is tried.
  [[nodiscard]] Named cause() const {
    if (wrong_.empty()) return {};
    for (const auto hypothesis :
         {&Diagnostician::all_zeros, &Diagnostician::lacks_conjugate, &Diagnostician::straight_through,
          &Diagnostician::misuses_dy, &Diagnostician::ignores_attribute, &Diagnostician::drops_contributions,
          &Diagnostician::constant_factor, &Diagnostician::transposed, &Diagnostician::shifted,
          &Diagnostician::confined}) {
      if (Named named = (this->*hypothesis)()) return named;
    }
    return {};
  }

  [[nodiscard]] std::string extent() const {
    if (wrong_.empty()) return "";
    return fmt::format("{} of {} {}entries {} wrong", wrong_.size(),
                       table_.is_complete ? shape_.size() : std::ssize(table_.entries),
                       table_.is_complete ? "" : "sampled ", wrong_.size() == 1 ? "is" : "are");
  }

 private:
  [[nodiscard]] Tensor claim_for(const Tensor& weights) const {
    return subject_.gradient(weights)[place_].dense();
  }

  [[nodiscard]] Named all_zeros() const {
    const auto is_zero = [](const Tensor& g) {
      return std::ranges::all_of(g.floats(), [](double v) { return v == 0; });
    };
    return is_zero(table_.claimed) && is_zero(claim_for(subject_.random_weights(seed_)))
               ? Diagnosis{Mistake::all_zeros, "the gradient is all zeros"}
               : Named();
  }

  /// A rule that multiplies by f' in place of its conjugate is right for conj(dy), conjugated.
  [[nodiscard]] Named lacks_conjugate() const {
    const int input = subject_.wrt[place_];
    if (subject_.x.size() != case_.inputs.size()) return {};
    const std::vector<int>& complex_outputs = subject_.session().complex_outputs;
    Tensors dys = subject_.split(table_.weights);
    for (const int k : complex_outputs) dys[k] = dys[k] ? conjugated(dys[k]) : dys[k];
    Tensors candidates;
    if (!complex_outputs.empty()) candidates.push_back(claim_for(subject_.flatten_weights(dys)));
    if (case_.traits_of(input).is_complex) {
      if (!candidates.empty()) candidates.push_back(conjugated(candidates[0]));
      candidates.push_back(conjugated(table_.claimed));
    }
    const auto is_right = [&](const Tensor& gradient) {
      return std::ranges::all_of(table_.entries, [&](const Entry& entry) {
        return std::abs(gradient.at(entry.index) - entry.expected) <=
               2 * entry.bound + table_.rounding * table_.typical;
      });
    };
    return std::ranges::any_of(candidates, is_right)
               ? Diagnosis{Mistake::conjugate,
                           "a conjugate is missing, or there is one too many for this framework's convention"}
               : Named();
  }

  /// The forward pass is flat, and the backward pass hands dy on, perhaps only within a range.
  [[nodiscard]] Named straight_through() const {
    if (table_.weights.size() != shape_.size()) return {};
    const bool is_flat = std::ranges::all_of(
        wrong_, [](const Entry* entry) { return std::abs(entry->expected) <= entry->bound; });
    const auto handed_on = [&](const Entry& entry) {
      return entry.is_wrong() ? table_.weights.floats()[entry.index] : entry.expected;
    };
    if (!is_flat || !table_.fits(handed_on)) return {};
    return Diagnosis{Mistake::straight_through,
                     "dy passes unchanged where the op is flat, as in a straight-through estimator; that may "
                     "be on purpose"};
  }

  [[nodiscard]] Named misuses_dy() const {
    const Tensor other = subject_.random_weights(seed_);
    const Tensor for_other = claim_for(other);
    const auto differs = [&](const Tensor& a, const Tensor& b) {
      const double floor =
          16 * table_.rounding *
          (magnitudes_of(table_.claimed.floats()).mean + magnitudes_of(for_other.floats()).mean);
      return find_difference(Claim(a, shape_), Claim(b, shape_), 1, 16 * table_.rounding, floor).has_value();
    };
    // The very same numbers: beside one huge entry, the changes of all the others would look like rounding.
    const auto is_same = [&](const Tensor& gradient) {
      return !find_difference(Claim(gradient, shape_), Claim(table_.claimed, shape_), 1, 0, 0);
    };
    if (is_same(for_other) && is_same(claim_for(other * -2)))
      return Diagnosis{Mistake::dy_ignored, "dy is ignored: the gradient is the same for any dy"};
    if (differs(claim_for(table_.weights - other * 2) + for_other * 2, table_.claimed))
      return Diagnosis{Mistake::not_linear, "the backward pass is not linear in dy"};
    for (int k = 0; k < std::ssize(subject_.outputs) && subject_.outputs.size() > 1; ++k) {
      const auto without_it = [&](const Entry& entry) {
        return sum_of_terms(entry, [&](Index j) { return subject_.output_entry(j).tensor != k; });
      };
      // Zeros alone have too many causes.
      const bool something_arrives =
          std::ranges::any_of(table_.entries, [](const Entry& e) { return e.got != 0; });
      if (something_arrives && table_.fits(without_it))
        return Diagnosis{Mistake::output_ignored, fmt::format("the dy of output {} is ignored", k)};
    }
    return {};
  }

  template <class Keep>
  [[nodiscard]] double sum_of_terms(const Entry& entry, const Keep& keep) const {
    double sum = 0;
    for (const auto& term : entry.column)
      sum += keep(term.first) ? table_.weights.floats()[term.first] * term.second : 0;
    return sum;
  }

  [[nodiscard]] Named ignores_attribute() const {
    const Case& checked = case_;
    // The reference knows the case as it is, and no function that is made from it.
    const bool is_the_case = checked.has_reference() && subject_.x.size() == checked.inputs.size();
    for (std::size_t n = 0; n < checked.nodes.size() && is_the_case; ++n) {
      for (const Signature::Option& option : checked.nodes[n].reference->signature.options) {
        if (!option.default_value || checked.nodes[n].is_default(option.name)) continue;
        Case plain = checked;
        plain.nodes[n].attributes[option.name] = *option.default_value;
        const Tensor gradient = reference_gradient(plain);
        if (gradient && table_.fits([&](const Entry& entry) { return gradient.floats()[entry.index]; })) {
          return Diagnosis{
              Mistake::attribute_ignored,
              fmt::format("the attribute {} is ignored: this is the gradient for its default, {}",
                          option.name, to_string(*option.default_value))};
        }
      }
    }
    return {};
  }

  [[nodiscard]] Tensor reference_gradient(const Case& variant) const {
    try {
      Tensors inputs = variant.inputs;
      Tensor& input = inputs[subject_.wrt[place_]];
      input = track(input);
      const Tensors outputs = run_reference(variant, inputs);
      Tensors dys = subject_.split(table_.weights);
      for (std::size_t k = 0; k < std::min(dys.size(), outputs.size()); ++k)
        dys[k] = dys[k] ? dys[k].viewed_as(outputs[k].shape()) : dys[k];
      return backward(outputs, dys, {input})[0].dense();
    } catch (const OpError&) {
      return {};
    }
  }

  [[nodiscard]] bool has_repeated_index() const {
    return std::ranges::any_of(subject_.x, [](const Tensor& x) {
      return x && is_integer(x.dtype()) &&
             std::ssize(std::set(x.integers().begin(), x.integers().end())) < x.size();
    });
  }

  /// The axes of the one output along which this input is broadcast.
  [[nodiscard]] std::vector<int> broadcast_axes() const {
    if (subject_.outputs.size() != 1 || subject_.outputs[0].rank() < shape_.rank()) return {};
    const Shape& full = subject_.outputs[0].shape();
    std::vector<int> axes;
    for (int axis = 0; axis < full.rank(); ++axis) {
      const int own = axis - (full.rank() - shape_.rank());
      if (full[axis] > 1 && (own < 0 || shape_[own] == 1)) axes.push_back(axis);
    }
    return axes;
  }

  /// An element that several outputs read gets only some of their contributions.
  [[nodiscard]] Named drops_contributions() const {
    const Shape& full = subject_.outputs[0].shape();
    const std::vector<int> axes = broadcast_axes();
    const bool repeats = has_repeated_index();
    for (std::size_t subset = 1;
         !repeats && subset < (std::size_t{1} << std::min<std::size_t>(axes.size(), 5)); ++subset) {
      for (const bool last : {false, true}) {
        const auto in_one_slice = [&](Index j) {
          const std::vector<Index> at = full.coordinates(j);
          for (std::size_t a = 0; a < axes.size(); ++a) {
            if ((subset >> a & 1) != 0 && at[axes[a]] != (last ? full[axes[a]] - 1 : 0)) return false;
          }
          return true;
        };
        if (table_.fits([&](const Entry& entry) { return sum_of_terms(entry, in_one_slice); })) {
          return Diagnosis{Mistake::not_summed,
                           "the gradient is not summed over a broadcast axis: only one slice arrives"};
        }
      }
    }
    // An output may read the element several times, and then only a share of its term survives.
    const auto nearest_single_term = [&](const Entry& entry) {
      double best = entry.column.size() > 1 && entry.is_wrong() ? 0 : entry.expected;
      for (const auto& term : entry.column) {
        for (int reads = 1; reads <= (entry.is_wrong() ? 8 : 0); ++reads) {
          const double share = table_.weights.floats()[term.first] * term.second / reads;
          if (std::abs(share - entry.got) < std::abs(best - entry.got)) best = share;
        }
      }
      return entry.is_wrong() ? best : entry.expected;
    };
    const bool all_shared_are_wrong = std::ranges::all_of(
        table_.entries, [](const Entry& e) { return e.column.size() < 2 || e.is_wrong(); });
    const bool some_term_survives = std::ranges::any_of(wrong_, [](const Entry* e) { return e->got != 0; });
    const bool is_plain_factor =
        constant_factor() && std::ranges::all_of(wrong_, [](const Entry* e) { return e->column.size() < 2; });
    if (repeats && all_shared_are_wrong && some_term_survives && !is_plain_factor &&
        table_.fits(nearest_single_term)) {
      return Diagnosis{Mistake::repeats_overwrite, "repeated indices overwrite each other; they must add"};
    }
    return {};
  }

  [[nodiscard]] Named constant_factor() const {
    const Entry& clearest = **std::ranges::max_element(
        wrong_, {}, [](const Entry* e) { return std::abs(e->expected) / (e->bound + 1e-300); });
    const double factor = clearest.got / clearest.expected;
    if (!std::isfinite(factor) || factor == 0 || std::abs(clearest.expected) < 8 * clearest.bound) return {};
    if (table_.fits([](const Entry& entry) { return -entry.expected; }))
      return Diagnosis{Mistake::sign, "the sign is flipped"};
    // Some factor fits any one entry, so a lone one must show a round factor.
    const bool is_round =
        std::abs(std::stod(fmt::format("{:.3g}", factor)) - factor) <= 1e-6 * std::abs(factor);
    const double slack = 2 * clearest.bound / std::abs(clearest.expected);
    const auto scaled = [&](const Entry& entry) {
      const double reach = slack * std::abs(entry.expected * factor) + std::abs(factor) * entry.bound;
      return std::clamp(entry.got, entry.expected * factor - reach, entry.expected * factor + reach);
    };
    if ((wrong_.size() < 2 && !is_round) || !table_.fits(scaled)) return {};
    double copies = 1;
    for (const int axis : broadcast_axes()) copies *= static_cast<double>(subject_.outputs[0].shape()[axis]);
    if (copies > 1 && std::abs(factor * copies - 1) < 1e-3 && subject_.x.size() > 1) {
      return Diagnosis{
          Mistake::constant_factor,
          fmt::format(
              "a constant factor of 1/{}: the gradient is averaged, not summed, over a broadcast axis",
              copies)};
    }
    return Diagnosis{Mistake::constant_factor,
                     fmt::format("every entry is off by the constant factor {:.7g}", factor)};
  }

  /// Whether the claim is the truth with its entries moved: entry i holds that of `source(i)`, or 0 if that
  /// is negative.
  template <class Source>
  [[nodiscard]] bool is_rearranged(const Source& source) const {
    std::map<Index, const Entry*> known;
    for (const Entry& entry : table_.entries) known[entry.index] = &entry;
    int explained = 0;
    for (Index i = 0; i < shape_.size(); ++i) {
      const Index from = source(i);
      const auto truth = known.find(from);
      const double got = table_.claimed.floats()[i];
      if (from < 0 && got != 0) return false;
      if (truth == known.end()) continue;
      if (!(std::abs(got - truth->second->expected) <=
            2 * truth->second->bound + table_.rounding * table_.typical))
        return false;
      explained += static_cast<int>(from != i && got != 0);
    }
    return explained > 0;
  }

  [[nodiscard]] Named transposed() const {
    for (int a = 0; a < shape_.rank() && shape_.size() <= chunk_elements; ++a) {
      for (int b = a + 1; b < shape_.rank(); ++b) {
        View swapped = View::of(shape_);
        std::swap(swapped.strides[a], swapped.strides[b]);
        swapped.shape = shape_.with(a, shape_[b]).with(b, shape_[a]);
        const Tensor sources = view_offsets(swapped);
        if (is_rearranged([&](Index i) { return sources.integers()[i]; }))
          return Diagnosis{Mistake::transposed,
                           fmt::format("the gradient is transposed: axes {} and {} are swapped", a, b)};
      }
    }
    if (!table_.is_complete || subject_.y.size() != shape_.size()) return {};
    std::vector<double> product(shape_.size());
    for (const Entry& entry : table_.entries) {
      for (const auto& term : entry.column)
        product[term.first] += term.second * table_.weights.floats()[entry.index];
    }
    return table_.fits([&](const Entry& entry) { return product[entry.index]; })
               ? Diagnosis{Mistake::transposed,
                           "the Jacobian is transposed: the backward pass applies J to dy, not its transpose"}
               : Named();
  }

  [[nodiscard]] Named shifted() const {
    // The last round takes the tensor as flat.
    for (int axis = 0; axis <= shape_.rank() && shape_.size() <= chunk_elements; ++axis) {
      const Index length = axis < shape_.rank() ? shape_[axis] : shape_.size();
      const Index stride = axis < shape_.rank() ? shape_.size(axis + 1, shape_.rank()) : 1;
      for (const Index step : {1, -1}) {
        for (const bool wraps : {true, false}) {
          const auto source = [&](Index i) {
            const Index at = i / stride % length;
            const Index from = wraps ? (at - step + length) % length : at - step;
            return from < 0 || from >= length ? -1 : i + (from - at) * stride;
          };
          if (length > 1 && is_rearranged(source)) {
            return Diagnosis{Mistake::shifted,
                             fmt::format("the gradient is shifted by one{}, towards {} indices",
                                         axis < shape_.rank() ? fmt::format(" along axis {}", axis) : "",
                                         step > 0 ? "higher" : "lower")};
          }
        }
      }
    }
    return {};
  }

  [[nodiscard]] Named confined() const {
    // `regions` like this one were looked at. Only entries that are not zero could have been wrong as well.
    const auto is_proper = [&](const auto& inside, double regions) {
      double within = 0;
      double all = 0;
      for (const Entry& entry : table_.entries) {
        const bool is_inside = inside(shape_.coordinates(entry.index));
        if (entry.is_wrong() && !is_inside) return false;
        if (!entry.is_wrong() && std::abs(entry.expected) <= entry.bound) continue;
        within += static_cast<double>(is_inside);
        ++all;
      }
      double chance = regions;
      for (std::size_t k = 0; k < wrong_.size(); ++k) chance *= within-- / all--;
      return chance <= chance_level;
    };
    const std::vector<Index> first = shape_.coordinates(wrong_[0]->index);
    for (int axis = 0; axis < shape_.rank() && table_.is_complete; ++axis) {
      const bool fills_it = wrong_.size() > 1 || (shape_.rank() > 1 && shape_.size() == shape_[axis]);
      if (!fills_it || !is_proper([&](const std::vector<Index>& at) { return at[axis] == first[axis]; },
                                  static_cast<double>(shape_[axis])))
        continue;
      const char* const noun =
          axis == shape_.rank() - 1 ? "column" : (axis == shape_.rank() - 2 ? "row" : "batch");
      return Diagnosis{Mistake::confined,
                       fmt::format("the error is confined to {} {} (axis {})", noun, first[axis], axis)};
    }
    const auto on_border = [&](const std::vector<Index>& at) {
      for (int axis = 0; axis < shape_.rank(); ++axis) {
        if (shape_[axis] > 2 && (at[axis] == 0 || at[axis] == shape_[axis] - 1)) return true;
      }
      return false;
    };
    const bool at_an_end = wrong_[0]->index == 0 || wrong_[0]->index == shape_.size() - 1;
    if ((table_.is_complete && wrong_.size() > 1) || (wrong_.size() == 1 && at_an_end)) {
      if (is_proper(on_border, 1))
        return Diagnosis{Mistake::confined,
                         "the error is confined to the border: the first or last position of an axis"};
    }
    return {};
  }

  const Subject& subject_;
  const Case& case_;
  const EntryTable& table_;
  const Shape& shape_;
  int place_;
  std::uint64_t seed_;
  std::vector<const Entry*> wrong_;
};

/// Returns the entries that it measured, if any.
std::optional<EntryTable> name_cause(Finding& finding, const Subject& subject, const Case& checked,
                                     const ValueCheck& values, std::uint64_t seed) {
  if (finding.kind != FindingKind::wrong_gradient || !finding.entry || finding.mistake ||
      finding.witness->entries.size() != 1)
    return {};
  const Subject& exact = values.most_exact(subject);
  if (exact.precision() > DType::float32) return {};
  const Term culprit = finding.witness->entries[0];
  EntryTable table(subject, exact, values.follows_catalogue(), culprit.tensor, finding.witness->weights,
                   {culprit.index, finding.entry->got, finding.entry->expected, finding.entry->bound, {}},
                   seed);
  if (values.has_named_oracle() && table.entries.size() == 1 && table.shape.size() > 1)
    return {};  // Anything would fit.
  const Diagnostician diagnostician(subject, checked, table, culprit.tensor, seed);
  finding.extent = diagnostician.extent();
  if (!finding.extent.empty()) finding.map = draw_map(table);
  if (Named named = diagnostician.cause()) finding.blame(named->mistake, std::move(named->words));
  return table;
}

}  // namespace

void diagnose(Finding& finding, const Subject& subject, const Case& checked, const ValueCheck& values,
              bool is_first, std::uint64_t seed) {
  const std::optional<EntryTable> table = name_cause(finding, subject, checked, values, seed);
  add_plots(finding, subject, values.most_exact(subject), table ? &*table : nullptr, is_first, seed);
}

}  // namespace gradcheck
