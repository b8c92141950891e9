#pragma once

#include <set>
#include <string>

#include "checkers/outcome.h"

namespace gradcheck {

/// Something that can be special about a case.
enum class Trait {
  // The classes that `--skip` can leave out.
  empty,
  scalar,
  long_axis,
  ties,
  zeros,
  extreme,
  repeats,
  broadcast,
  bad_index,
  graph,
  layout,
  // These tell faults apart too.
  dtype,
  negative_index,
  huge_index,
  negative_attribute,
  pattern,
  // These steer the fuzzer, but seldom tell two faults apart.
  attribute,
  attribute_value,
  empty_tensor,
  size_one,
  high_rank,
  int64,
  several_zeros,
  rejected
};

constexpr std::array<std::string_view, 11> case_classes{"empty",     "scalar",  "long",    "ties",
                                                        "zeros",     "extreme", "repeats", "broadcast",
                                                        "bad_index", "graph",   "layout"};

struct Feature {
  /// `detail` says which dtype, attribute or tensor.
  Feature(Trait kind, const std::string& detail = "");  // NOLINT(google-explicit-constructor)

  bool operator==(const Feature& other) const { return label == other.label; }
  auto operator<=>(const Feature& other) const { return label <=> other.label; }

  Trait trait;
  /// The names of findings are made from the labels in their order.
  std::string label;
};

using Features = std::set<Feature>;

/// What is special about a case: its classes, its dtypes, and the attributes that are not at their default.
Features features_of(const Case& described);

/// What a fuzzing run leaves out.
struct Skipped {
  Features classes;
  std::set<FindingKind> kinds;

  [[nodiscard]] bool covers(const Features& features) const {
    return std::ranges::any_of(classes, [&](const Feature& skipped) { return features.contains(skipped); });
  }
};

}  // namespace gradcheck
