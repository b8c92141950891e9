#include "fuzz/cause.h"

#include "ops/random.h"

namespace gradcheck {
namespace {

bool is_incidental(const Feature& feature) {
  return feature.trait >= Trait::attribute || feature.trait == Trait::scalar ||
         feature.trait == Trait::broadcast;
}

Feature negative_axis() { return {Trait::negative_attribute, "axis"}; }

}  // namespace

Cause::Cause(const Case& shrunk, const Finding& finding)
    : op(shrunk.op_label()), kind(finding.kind), symptom(symptom_of(finding)), features(features_of(shrunk)) {
  // An error's message names its cause better than the case does.
  if (is_loud(kind) || kind == FindingKind::mutates_input) {
    std::erase_if(features, [&](const Feature& f) {
      return f != Trait::empty && (f != negative_axis() || kind != FindingKind::forward_throws);
    });
  }
  // A bad index is one fault whichever way it is bad, unless it takes more than 32 bits.
  if (kind == FindingKind::accepted_bad_index)
    std::erase_if(features, [](const Feature& feature) {
      return feature != Trait::empty && feature != Trait::huge_index;
    });
}

bool Cause::explains(const Cause& unshrunk) const {
  return op == unshrunk.op && symptom == unshrunk.symptom &&
         std::ranges::all_of(features, [&](const Feature& feature) {
           return feature == Trait::size_one || unshrunk.features.contains(feature);
         });
}

bool Cause::is_same_as(const Cause& other) const {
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
  if (symptom != other.symptom) return false;
  if (is_loud(kind)) return true;
  // Zeros are ties too, and one negative bound often takes another.
  const auto coarse = [](const Features& all) {
    Features merged;
    for (const Feature& f : all)
      merged.insert(f == Trait::zeros ? Trait::ties
                                      : (f.trait == Trait::negative_attribute ? Trait::negative_index : f));
    return merged;
  };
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

std::string Cause::name() const {
  std::string label = fmt::format("{}/{}", op, name_of(kind));
  std::uint64_t hash = stable_hash(symptom, stable_hash(op));
  for (const Feature& feature : features) {
    // Stored names have neither a dtype nor `long`.
    if (!is_incidental(feature) && feature.trait != Trait::dtype && feature != Trait::long_axis)
      label += "-" + feature.label;
    hash = stable_hash(feature.label, hash);
  }
  return fmt::format("{}-{:06x}", label, hash >> 40);
}

}  // namespace gradcheck
