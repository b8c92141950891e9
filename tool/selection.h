#pragma once

#include "checkers/case/family/case_family.h"
#include "tool/targets.h"

namespace gradcheck {

/// A case to run, from a spec, a family or a generator. Its tensors are made when it is its turn.
struct Job {
  Spec spec;
  const Op* op = nullptr;  ///< Set for a generated case.
  Index number = 0;        ///< Which case of the op or the family.
  Index position = 0;
  std::shared_ptr<const CaseFamily> family = {};
};

/// The cases that a command line asks for.
class Selection {
 public:
  Selection(const Settings& settings, Targets& targets);

  /// Throws InputError.
  [[nodiscard]] Case make(const Job& job) const;
  /// The command that runs this case alone.
  [[nodiscard]] std::string rerun(const Job& job) const;

  std::vector<Job> jobs;  ///< Of this shard.
  std::vector<InputError> errors;
  Index total = 0;  ///< In all shards.
  std::string run_id;

 private:
  [[nodiscard]] Index runs_of_each() const;
  [[nodiscard]] bool wants_bad_index(Index number) const;
  void add_generated();
  void add_members(const Spec& spec);
  [[nodiscard]] Case make_member(const Job& job) const;

  const Settings& settings_;
  const Targets& targets_;
  ReadOptions read_options_;
  std::string flags_;
};

/// Opens the target's suites if a spec has a dotted op that the target does not know without them.
void open_suites_for(const std::vector<Spec>& specs, Targets& targets);

/// Whether the pattern names this op, or the catalogue's op that it is a spelling of.
bool names_op(const std::string& pattern, const std::string& written);

bool matches_glob(const std::string& pattern, const std::string& name);

/// The catalogue's ops that any pattern names, in any spelling. Throws InputError for a pattern that names
/// none.
std::vector<const Op*> ops_matching(const std::vector<std::string>& patterns);

}  // namespace gradcheck
