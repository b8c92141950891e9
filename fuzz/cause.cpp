#include "fuzz/cause.h"

#include "ops/random.h"

namespace gradcheck {
namespace {

bool is_incidental(const Feature& feature) {
  return feature.trait >= Trait::attribute || feature.trait == Trait::scalar ||
         feature.trait == Trait::broadcast;
}

Feature negative_axis() { return {Trait::negative_attribute, "axis"}; }

/// Zeros are ties too, and one negative bound often takes another.
Features coarse(const Features& all) {
  Features merged;
  for (const Feature& f : all)
    merged.insert(f == Trait::zeros ? Trait::ties
                                    : (f.trait == Trait::negative_attribute ? Trait::negative_index : f));
  return merged;
}

}  // namespace

Cause::Cause(const Case& shrunk, const Outcome& outcome)
    : op(shrunk.op_label()),
      kind(outcome.findings[0].kind),
      symptom(symptom_of(outcome)),
      features(features_of(shrunk)),
      needs_history(gradcheck::needs_history(outcome.findings[0])),
      is_unchecked_index(shows_unchecked_index(outcome)) {
  for (const Node& node : shrunk.nodes) nodes.push_back(node.op);
  // The members of a variadic input share their code, and an op with no gradient has none for any input.
  const Op* const known = shrunk.nodes[0].reference;
  if (!is_loud(kind) && !is_unchecked_index && (known == nullptr || !known->signature.variadic))
    input = outcome.findings[0].input;
  if (needs_history || is_unchecked_index) features.clear();
  // An error's message names its cause better than the case does.
  if (is_loud(kind) || kind == FindingKind::mutates_input) {
    std::erase_if(features, [&](const Feature& f) {
      return f != Trait::empty && (f != negative_axis() || kind != FindingKind::forward_throws);
    });
  }
}

bool Cause::resembles(const Cause& unshrunk) const {
  if (op != unshrunk.op) return unshrunk.nodes.size() > 1 && std::ranges::count(unshrunk.nodes, op) > 0;
  return needs_history ? kind == unshrunk.kind
                       : (symptom == unshrunk.symptom && input == unshrunk.input) || is_same_as(unshrunk);
}

bool Cause::explains(const Cause& unshrunk) const {
  if (!resembles(unshrunk)) return false;
  if (needs_history || (features.contains(Trait::empty) && is_same_as(unshrunk))) return true;
  return symptom == unshrunk.symptom && std::ranges::all_of(features, [&](const Feature& feature) {
           return feature == Trait::size_one || unshrunk.features.contains(feature);
         });
}

bool Cause::is_same_as(const Cause& other) const {
  if (needs_history || other.needs_history)
    return needs_history == other.needs_history && op == other.op && kind == other.kind;
  if (is_unchecked_index || other.is_unchecked_index) return op == other.op && symptom == other.symptom;
  // An axis that a kernel misreads shows as garbage, an error or a crash, as the memory happens to lie.
  const auto misreads_axis = [](const Cause& c) {
    return c.features.contains(negative_axis()) &&
           (c.kind == FindingKind::wrong_forward || c.kind == FindingKind::forward_throws ||
            c.kind == FindingKind::crash);
  };
  if (op == other.op && misreads_axis(*this) && misreads_axis(other)) return true;
  if (op != other.op || kind != other.kind) return false;
  const bool both_empty = features.contains(Trait::empty) && other.features.contains(Trait::empty);
  // An op that cannot cope with nothing says so in many ways.
  if (both_empty || (kind == FindingKind::missing_gradient && symptom == other.symptom)) return true;
  if (symptom != other.symptom || input != other.input) return false;
  if (is_loud(kind)) return true;
  std::vector<Feature> differences;
  std::ranges::set_symmetric_difference(coarse(features), coarse(other.features),
                                        std::back_inserter(differences));
  const auto attributes = [](const Features& all) {
    Features names;
    std::ranges::copy_if(all, std::inserter(names, names.end()), [](const Feature& f) {
      return f.trait == Trait::attribute || f.trait == Trait::rejected;
    });
    return names;
  };
  // Faults that each need an attribute of their own are two faults.
  const Features mine = attributes(features);
  const Features theirs = attributes(other.features);
  return std::ranges::all_of(differences, is_incidental) &&
         (std::ranges::includes(mine, theirs) || std::ranges::includes(theirs, mine));
}

int Cause::rank() const {
  const bool is_unsafe = costs_a_worker(kind) || kind == FindingKind::accepted_bad_index;
  return (features.contains(Trait::empty) ? 3 : 0) + (is_loud(kind) ? 2 : static_cast<int>(is_unsafe));
}

std::string Cause::name(bool has_namesake) const {
  const bool is_empty = features.contains(Trait::empty);
  std::string label = fmt::format("{}/{}", op, is_unchecked_index ? "bad_index" : name_of(kind));
  if (needs_history || is_empty) {
    label += is_empty ? "-empty" : "-stateful";
  } else {
    if (!input.empty()) label += "-" + input;
    for (const Feature& feature : coarse(features)) {
      if (!is_incidental(feature) && feature.trait != Trait::dtype && feature != Trait::long_axis)
        label += "-" + (feature == Trait::negative_index ? "negative" : feature.label);
    }
  }
  std::uint64_t hash = stable_hash(needs_history || is_empty ? "" : symptom, stable_hash(label));
  for (const Feature& feature : has_namesake ? features : Features()) hash = stable_hash(feature.label, hash);
  return fmt::format("{}-{:06x}", label, hash >> 40);
}

}  // namespace gradcheck
