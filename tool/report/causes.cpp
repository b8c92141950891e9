#include "checkers/diagnosis/symptom.h"
#include "tool/report/report.h"

namespace gradcheck {
namespace {

/// What the cases of one fault have in common.
struct Likeness {
  std::string op;
  Change change;
  std::string symptom;
  std::string input;
  std::optional<Mistake> mistake;

  auto operator<=>(const Likeness&) const =
      default;  // NOLINT(modernize-use-nullptr): it sees the implied `== 0`
};

Likeness likeness_of(const Row& row) {
  const Outcome& outcome = row.outcome;
  // A difference from the baseline that is no failure needs its own case's name.
  if (row.change == Change::gone) return {outcome.file, row.change, "", "", {}};
  if (outcome.findings.empty())
    return {outcome.op,
            row.change,
            row.change == Change::none ? general_form(outcome.reason) : outcome.name,
            "",
            {}};
  if (shows_unchecked_index(outcome)) return {outcome.op, row.change, symptom_of(outcome), "", {}};
  const Finding& finding = outcome.findings[0];
  // Which call such a fault strikes in is chance.
  if (needs_history(finding))
    return {outcome.op, row.change, std::string(name_of(finding.kind)), finding.input, {}};
  return {outcome.op, row.change, symptom_of(finding), finding.input, finding.mistake};
}

}  // namespace

std::map<const Row*, Index> representatives(const Report& report) {
  struct Group {
    const Row* smallest = nullptr;
    Index count = 0;
  };
  std::map<Likeness, Group> groups;
  for (const Row& row : report.rows) {
    if (!report.is_red(row) && row.outcome.verdict != Verdict::inconclusive) continue;
    Group& group = groups[likeness_of(row)];
    if (group.count++ == 0 || row.outcome.elements < group.smallest->outcome.elements) group.smallest = &row;
  }
  // One fault shows its cause in some cases and not in others, and in a tiny case it looks like any. So
  // cases with no cause join the commonest cause of their kind, and so do those of a far rarer one.
  constexpr Index far_rarer = 8;
  std::map<Likeness, Group*> commonest;
  const auto kind_of = [](Likeness likeness) {
    likeness.mistake.reset();
    return likeness;
  };
  for (auto& [likeness, group] : groups) {
    Group*& leader = commonest[kind_of(likeness)];
    if (likeness.mistake && (leader == nullptr || group.count > leader->count)) leader = &group;
  }
  std::map<const Row*, Index> counts;
  for (const auto& [likeness, group] : groups) {
    const Group* const leader = commonest.at(kind_of(likeness));
    const bool joins = leader != nullptr && (!likeness.mistake || far_rarer * group.count <= leader->count);
    counts[(joins ? leader : &group)->smallest] += group.count;
  }
  return counts;
}

}  // namespace gradcheck
