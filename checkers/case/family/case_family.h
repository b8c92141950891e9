#pragma once

#include "checkers/case/case_reader.h"
#include "checkers/case/family/size_family.h"
#include "ops/limits.h"

namespace gradcheck {

/// Whether the spec has size names. One that cannot be read has none.
bool is_family(const Spec& spec);

/// The cases that a spec with size names stands for. Without names, they differ in their values alone.
class CaseFamily {
 public:
  /// Throws InputError, also if there is no member.
  CaseFamily(Spec spec, ReadOptions options);

  /// `NAME[label]`
  static std::string member_name(const std::string& family, const std::string& label);

  /// The first has small sizes that all differ, the next few have one size at its highest, and the rest are
  /// drawn. With `awkward_values`, some have zeros or ties.
  [[nodiscard]] Case numbered(Index number, Draw& draw, bool awkward_values,
                              Index most_elements = element_limit()) const;
  [[nodiscard]] Case drawn(Draw& draw, bool awkward_values, Index most_elements = element_limit()) const;
  /// Nothing if the op or the spec's own data does not take these sizes.
  [[nodiscard]] std::optional<Case> with_sizes(const Sizes& sizes, std::uint64_t seed) const;
  /// The member that the constructor found.
  [[nodiscard]] const Case& example() const { return example_; }
  [[nodiscard]] const SizeFamily& sizes() const { return *sizes_; }
  [[nodiscard]] const std::string& name() const { return spec_.name; }

 private:
  [[nodiscard]] Case read(const MemberChoice& choice) const;
  [[nodiscard]] Case first_member(std::optional<Sizes> wished, Draw& draw, bool awkward_values) const;
  void find_example();

  Spec spec_;
  ReadOptions options_;
  std::shared_ptr<const SizeFamily> sizes_;
  Case example_;
};

}  // namespace gradcheck
