#pragma once

#include "checkers/case/case.h"
#include "checkers/case/family/size_expression.h"

namespace gradcheck {

constexpr std::size_t max_size_names = 64;
constexpr std::size_t max_listed_sizes = 1024;

/// The values that one size can take, once the sizes that it depends on are known.
struct SizeOptions {
  Index low = 0;
  Index high = 0;
  std::vector<Index> listed = {};  ///< In order. If there are none, every integer between the ends is one.

  /// The largest that is not above `wish`, or else the lowest.
  [[nodiscard]] Index at_most(Index wish) const;
  /// The smallest that is not below `wish`, or else the highest.
  [[nodiscard]] Index at_least(Index wish) const;
};

/// The size names of a spec, and how its shapes, index bounds and attributes follow from them.
class SizeFamily {
 public:
  struct Dim {
    std::string name;
    std::vector<SizeExpression> values;
    bool is_range = false;  ///< Then the values are its two ends.
  };
  /// An input or an upstream gradient whose values are generated.
  struct Generated {
    std::string name;
    std::vector<SizeExpression> shape = {};
    std::optional<SizeExpression> bound = {};
    IndexRule::Kind kind = IndexRule::Kind::indices;
    std::optional<std::pair<double, double>> range = {};
    bool has_data = false;  ///< Then only its bound varies.
    bool is_complex = false;
    std::optional<double> density = {};  ///< Of a sparse one, at most.

    [[nodiscard]] Shape shape_at(const Sizes& sizes) const;
  };
  struct SizedAttribute {
    std::size_t node;
    std::string name;
    Json pattern;
  };
  using Chooser = std::function<Index(std::size_t dim, const SizeOptions&)>;

  /// Reads a case's JSON, or an `outline`. Throws InputError for a bad expression or a cycle.
  explicit SizeFamily(const Json& spec);

  /// Whether a case's JSON has size names.
  static bool is_in(const Json& spec);

  /// Lets `choose` pick each size in turn. Nothing if one is left with no option.
  [[nodiscard]] std::optional<Sizes> settle(const Chooser& choose) const;
  /// The allowed sizes that are nearest to these from below.
  [[nodiscard]] std::optional<Sizes> nearest(const Sizes& wishes) const;
  /// The elements of the generated inputs. Nothing if these sizes are no member.
  [[nodiscard]] std::optional<double> elements_at(const Sizes& sizes) const;
  /// Throws the InputError that says why `settle` or `elements_at` gives nothing for this chooser.
  void explain_absence(const Chooser& choose) const;
  /// Null for an input that the family leaves as it is. Any spelling of a catalogue op's input is found.
  [[nodiscard]] const Generated* rule_for(const Case& member, std::size_t input) const;
  /// Whether the case has the shapes, index bounds and ranges that go with the sizes.
  [[nodiscard]] bool holds(const Case& member, const Sizes& sizes) const;

  std::vector<Dim> dims;  ///< Each after those that it depends on.
  std::vector<Generated> inputs;
  std::vector<std::optional<Generated>> dys;
  std::vector<SizedAttribute> attributes;
  std::vector<std::string> unused_names;
  /// Just the keys that were read, for a member to carry along.
  Json::Object outline;

 private:
  std::optional<Generated> read_generated(const Json& json, const std::string& name, const std::string& key,
                                          Json& kept);
  Json read_attributes(const Json* json, std::size_t node, const std::string& prefix);
  void read_tensors(const Json& spec);
  void add_dim(const std::string& name, const Json* listed, std::vector<std::string>& path);
  void note_names(const SizeExpression& expression);

  std::vector<std::string> used_names_;
};

}  // namespace gradcheck
