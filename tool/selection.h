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
  /// For a spec whose `framework` is not the target.
  [[nodiscard]] std::optional<Outcome> left_to_its_framework(const Job& job) const;
  /// The command that runs this case alone, or after those that its failure needs.
  [[nodiscard]] std::string rerun(const Job& job, const Outcome& outcome) const;

  std::vector<Job> jobs;  ///< Of this shard.
  std::vector<InputError> errors;
  std::vector<std::string> notes;
  Index total = 0;  ///< In all shards.
  std::string run_id;

 private:
  [[nodiscard]] Index runs_of_each() const;
  [[nodiscard]] bool wants_bad_index(Index number) const;
  /// The jobs that any of the patterns names; all if there is none.
  std::vector<Job> jobs_named(const std::vector<Spec>& specs, const std::vector<std::string>& patterns,
                              const char* flag);
  void add_generated(std::vector<Job>& found) const;
  void add_members(const Spec& spec, const std::vector<std::string>& patterns, std::vector<Job>& found);
  [[nodiscard]] Case make_alone(const Job& job) const;
  [[nodiscard]] Case make_member(const Job& job) const;

  std::vector<Job> earlier_;  ///< Those of `--after`.
  const Settings& settings_;
  const Targets& targets_;
  ReadOptions read_options_;
  std::string flags_;
};

/// An error, with the nearest name, for each pattern of the flag that `matches` none of the names.
std::vector<InputError> unmatched(const char* flag, const std::vector<std::string>& patterns,
                                  const std::vector<std::string_view>& names,
                                  bool (*matches)(const std::string&, const std::string&));

/// Throws InputError for an op that neither the catalogue nor the target has, which is a misspelling.
void require_known_ops(const Case& made, const TargetInfo& info);

/// Of the flags that can change a verdict, and the name of the target's file.
std::uint64_t hash_of_run(const Settings& settings);

/// Opens the target's suites if a spec has a dotted op that the target does not know without them.
void open_suites_for(const std::vector<Spec>& specs, Targets& targets);

/// Whether the pattern names this op, or the catalogue's op that it is a spelling of.
bool names_op(const std::string& pattern, const std::string& written);

bool matches_glob(const std::string& pattern, const std::string& name);

/// The catalogue's ops that any pattern names, in any spelling. Throws InputError for a pattern that names
/// none.
std::vector<const Op*> ops_matching(const std::vector<std::string>& patterns);

}  // namespace gradcheck
