#include "fuzz/search/suggested_family.h"

#include <bit>

#include "checkers/case/family/size_family.h"
#include "fuzz/shrink/reductions.h"

namespace gradcheck {
namespace {

/// An op's work may grow with the square of an axis, but seldom with the rows that its indices pick from.
constexpr Index longest_guessed_axis = 1025;
constexpr Index longest_indexed_axis = 70000;
constexpr int most_probes = 256;
constexpr std::size_t most_axes_split = 12;

/// A number in the seed that may be a size. Slot k has the size name `s<k>`.
struct Slot {
  enum class Role { axis, bound, attribute };

  Role role;
  int input;
  std::string label;
  Index size;
  /// An expression that it follows. Empty if it is free, or if it equals its `leader`.
  std::string formula = {};
  std::optional<std::size_t> leader = {};
  Index step = 1;  ///< A free one is a multiple of this.
  Index low = 0;
  Index high = longest_guessed_axis;

  [[nodiscard]] bool is_free() const { return formula.empty() && !leader; }
};

std::string slot_name(std::size_t slot) { return fmt::format("s{}", slot); }

class Survey {
 public:
  Survey(Case seed, const ForwardProbe& probe) : seed_(std::move(seed)), probe_(probe) {}

  Suggestion run(bool tries_bad_indices) && {
    for (int i = 0; i < std::ssize(seed_.inputs) && tries_bad_indices; ++i) {
      if (!seed_.index_rules.contains(i)) {
        if (const std::optional<IndexRule> rule = guess_index_rule(seed_, i, probe_))
          seed_.index_rules[i] = *rule;
      }
      if (seed_.index_rules.contains(i) && is_enforced(seed_, i, probe_)) enforced_.insert(i);
    }
    doubt_unordered_offsets();
    list_slots();
    if (2 * slots_.size() > max_size_names) return {std::move(seed_), {}};
    for (std::size_t k = 0; k < slots_.size(); ++k) find_relation(k);
    for (std::size_t k = 0; k < slots_.size(); ++k) {
      if (slots_[k].is_free()) split(k);
    }
    for (std::size_t k = 0; k < slots_.size(); ++k) {
      if (slots_[k].is_free()) find_steps(k);
    }
    keep_room_for_fixed_bounds();
    return {member(), std::move(doubts_)};
  }

 private:
  void doubt_unordered_offsets() {
    for (const auto& [input, rule] : seed_.index_rules) {
      if (!rule.is_guess || !rule.is_offsets() || !enforced_.contains(input) ||
          !takes_reversed(seed_, input, probe_))
        continue;
      doubts_.push_back(
          fmt::format("{} looks like offsets, but the forward pass takes values that fall; if it should not, "
                      "give it \"offsets_into\"",
                      seed_.input_names[input]));
    }
  }

  void list_slots() {
    const auto add = [&](Slot slot) {
      const auto equal = std::ranges::find(slots_, slot.size, &Slot::size);
      if (equal != slots_.end() && equal->role == Slot::Role::axis && slot.role != Slot::Role::attribute) {
        slot.leader = equal - slots_.begin();
      } else if (slot.role != Slot::Role::axis) {
        slot.formula = std::to_string(slot.size);
      }
      slots_.push_back(std::move(slot));
    };
    for (int i = 0; i < std::ssize(seed_.inputs); ++i) {
      for (int axis = 0; axis < seed_.shape_of(i).rank(); ++axis)
        add({Slot::Role::axis, i, fmt::format("axis {} of {}", axis, seed_.input_names[i]),
             seed_.shape_of(i)[axis]});
    }
    for (const auto& rule : seed_.index_rules) add({Slot::Role::bound, rule.first, "", rule.second.size});
    for (const auto& attribute : seed_.nodes[0].attributes) {
      const auto* value = attribute.second.as<Index>();
      if (seed_.nodes.size() == 1 && value != nullptr && std::ranges::count(slots_, *value, &Slot::size) > 0)
        add({Slot::Role::attribute, 0, attribute.first, *value});
    }
  }

  /// The seed in the family that the slots describe so far.
  [[nodiscard]] Case member() const {
    Sizes sizes;
    Json::Object dims, attributes, inputs;
    std::vector<Json::Array> shapes(seed_.inputs.size());
    std::vector<Json::Object> tensors(seed_.inputs.size());
    for (std::size_t k = 0; k < slots_.size(); ++k) {
      const Slot& slot = slots_[k];
      const std::string name = slot_name(k);
      if (slot.is_free()) {
        dims.emplace_back(name,
                          Json::of(Json::Array{Json((slot.low + slot.step - 1) / slot.step, 0),
                                               Json(std::max(slot.high, 3 * slot.size) / slot.step, 0)}));
        sizes[name] = slot.size / slot.step;
      }
      const std::string size = expression_of(k);
      if (slot.role == Slot::Role::axis) shapes[slot.input].push_back(Json::of(size));
      if (slot.role == Slot::Role::bound)
        tensors[slot.input].emplace_back(seed_.index_rules.at(slot.input).key(), Json::of(size));
      if (slot.role == Slot::Role::attribute)
        attributes.emplace_back(slot.label, Json::of(Json::Object{{"dim", Json::of(size)}}));
    }
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (seed_.traits_of(i).is_complex)
        tensors[i].emplace_back("dtype", Json::of(std::string(complex_name_of(seed_.inputs[i].dtype()))));
      if (const SparsePattern* const pattern = seed_.pattern_of(i)) {
        const auto cells = static_cast<double>(std::max<Index>(pattern->grid().size(), 1));
        tensors[i].emplace_back("format", Json::of(std::string(name_of(pattern->format))));
        tensors[i].emplace_back("density", Json(static_cast<double>(pattern->count()) / cells, 0));
      }
      tensors[i].emplace_back("shape", Json::of(std::move(shapes[i])));
      inputs.emplace_back(seed_.input_names[i], Json::of(std::move(tensors[i])));
    }
    const Json outline = Json::of(Json::Object{{"dims", Json::of(std::move(dims))},
                                               {"inputs", Json::of(std::move(inputs))},
                                               {"attrs", Json::of(std::move(attributes))}});
    Case result = seed_;
    result.membership = {std::make_shared<const SizeFamily>(outline), std::move(sizes), true};
    return result;
  }

  [[nodiscard]] std::string expression_of(std::size_t k) const {
    const Slot& slot = slots_[k];
    if (slot.leader) return expression_of(*slot.leader);
    if (!slot.is_free()) return slot.formula;
    return slot.step > 1 ? fmt::format("{}*{}", slot.step, slot_name(k)) : slot_name(k);
  }

  /// The forward pass with these free slots changed, and with each index input reaching its last row.
  Response respond(const std::vector<std::pair<std::size_t, Index>>& changes) {
    if (--probes_left_ < 0) return Response::refuses;
    const Case base = member();
    Sizes wishes = base.membership->sizes;
    for (const auto& change : changes) wishes[slot_name(change.first)] = change.second;
    std::optional<Case> changed = with_sizes(base, wishes);
    if (!changed) return Response::refuses;
    for (const auto& rule : changed->index_rules) {
      Tensor& values = changed->inputs[rule.first];
      if (values.size() > 0) values.writable_integers().back() = rule.second.highest();
    }
    return probe_(*changed);
  }

  /// Twice the size keeps whatever divides it.
  [[nodiscard]] Index grown(std::size_t k) const { return std::max<Index>(2 * slots_[k].size, 2); }
  bool can_grow(std::size_t k) { return respond({{k, grown(k)}}) == Response::runs; }

  struct Formula {
    std::string text;
    std::vector<std::size_t> sources;
  };

  [[nodiscard]] std::vector<Formula> formulas_for(std::size_t k) const {
    const Index size = slots_[k].size;
    std::vector<Formula> found;
    for (std::size_t a = 0; a < slots_.size(); ++a) {
      const Index first = slots_[a].size;
      if (a == k || !slots_[a].is_free() || first == 0) continue;
      if (size == first) found.push_back({slot_name(a), {a}});
      if (slots_[k].role == Slot::Role::attribute) continue;
      if (size == first + 1) found.push_back({slot_name(a) + "+1", {a}});
      for (std::size_t b = a; b < slots_.size(); ++b) {
        const Index second = slots_[b].size;
        if (b == k || !slots_[b].is_free() || second == 0) continue;
        const std::string product = slot_name(a) + "*" + slot_name(b);
        if (size == first * second) found.push_back({product, {a, b}});
        if (size == first * second + 1) found.push_back({product + "+1", {a, b}});
        if (size == first + second) found.push_back({slot_name(a) + "+" + slot_name(b), {a, b}});
      }
      if (size > first && size % first == 0)
        found.push_back({fmt::format("{}*{}", size / first, slot_name(a)), {a}});
    }
    return found;
  }

  /// A formula holds if it lets sizes grow that cannot grow without it.
  void find_relation(std::size_t k) {
    if (slots_[k].leader || sources_.contains(k)) return;
    const std::string before = slots_[k].formula;
    const auto grows = [&](std::size_t slot) { return can_grow(slot); };
    for (const Formula& formula : formulas_for(k)) {
      const bool is_needed = slots_[k].role == Slot::Role::bound
                                 ? enforced_.contains(slots_[k].input)
                                 : !std::ranges::all_of(formula.sources, grows);
      if (!is_needed) continue;
      slots_[k].formula = formula.text;
      if (std::ranges::all_of(formula.sources, grows)) {
        sources_.insert(formula.sources.begin(), formula.sources.end());
        return;
      }
      slots_[k].formula = before;
    }
  }

  /// Frees `part` from its leader if the forward pass runs with either of the two the larger.
  Response try_apart(std::size_t leader, const std::vector<std::size_t>& part) {
    for (const std::size_t k : part) slots_[k].leader = part[0];
    slots_[part[0]].leader.reset();
    // A size of 1 would be broadcast.
    const Index small = std::max<Index>(slots_[leader].size, 2);
    const Index large = std::max<Index>(grown(leader), 3);
    Response response = respond({{leader, small}, {part[0], large}});
    if (response == Response::runs) response = respond({{leader, large}, {part[0], small}});
    for (const std::size_t k : part) {
      if (response != Response::runs) slots_[k].leader = leader;
    }
    return response;
  }

  void split(std::size_t leader) {
    std::vector<std::size_t> followers;
    for (std::size_t k = 0; k < slots_.size() && followers.size() < most_axes_split; ++k) {
      if (slots_[k].leader != leader) continue;
      // If any index is taken, no probe can tell which axis it belongs to.
      if (slots_[k].role == Slot::Role::bound && !enforced_.contains(slots_[k].input)) return;
      followers.push_back(k);
    }
    unsigned freed = 0;
    bool broke = false;
    for (int count = 1; count <= std::ssize(followers); ++count) {
      for (unsigned mask = 1; mask < 1U << followers.size() && probes_left_ > 0; ++mask) {
        if (std::popcount(mask) != count || (mask & freed) != 0) continue;
        std::vector<std::size_t> part;
        for (std::size_t bit = 0; bit < followers.size(); ++bit) {
          if ((mask >> bit & 1) != 0) part.push_back(followers[bit]);
        }
        if (slots_[part[0]].role != Slot::Role::axis) continue;
        const Response response = try_apart(leader, part);
        if (response == Response::runs) freed |= mask;
        broke = broke || response == Response::breaks;
      }
    }
    for (const std::size_t k : followers) {
      if (!broke || slots_[k].leader != leader || slots_[k].role != Slot::Role::axis) continue;
      doubts_.push_back(
          fmt::format("{} and {} were kept equal, as the forward pass breaks when such sizes differ; "
                      "if they may differ, give them two size names",
                      slots_[leader].label, slots_[k].label));
      break;
    }
  }

  /// Only a refusal limits a size. A crash is left for the fuzzer to find.
  void find_steps(std::size_t k) {
    Slot& slot = slots_[k];
    const auto is_bound_by_it = [&](const Slot& other) {
      return other.role == Slot::Role::bound && other.leader == k &&
             !seed_.index_rules.at(other.input).is_offsets();
    };
    if (std::ranges::any_of(slots_, is_bound_by_it)) slot.high = longest_indexed_axis;
    if (sources_.contains(k) || probes_left_ <= 0) return;
    const auto takes = [&](Index size) { return size > 0 && respond({{k, size}}) != Response::refuses; };
    for (Index step = 1; step <= std::max<Index>(slot.size, 1) && probes_left_ > 0; ++step) {
      if (slot.size % step != 0 || !(takes(slot.size + step) || takes(slot.size - step))) continue;
      slot.step = step;
      return;
    }
    if (probes_left_ > 0) slot.formula = std::to_string(slot.size);
  }

  /// Indices below a bound that follows no size may point into any axis that is long enough.
  void keep_room_for_fixed_bounds() {
    for (const Slot& bound : slots_) {
      if (bound.role != Slot::Role::bound || bound.formula != std::to_string(bound.size)) continue;
      for (Slot& slot : slots_)
        slot.low = slot.size >= bound.size ? std::max(slot.low, bound.size) : slot.low;
    }
  }

  Case seed_;
  const ForwardProbe& probe_;
  std::vector<Slot> slots_;
  std::set<int> enforced_;         ///< The inputs whose bound the forward pass does not run past.
  std::set<std::size_t> sources_;  ///< The slots that formulas name, which must stay free.
  std::vector<std::string> doubts_;
  int probes_left_ = most_probes;
};

}  // namespace

Suggestion suggest_family(const Case& seed, const ForwardProbe& probe, bool tries_bad_indices) {
  // Nothing can be learnt from a forward pass that does not even take the seed.
  if (probe(seed) != Response::runs) return {seed, {}};
  return Survey(seed, probe).run(tries_bad_indices);
}

}  // namespace gradcheck
