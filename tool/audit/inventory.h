#pragma once

#include "fuzz/audit/op_cases.h"
#include "tool/targets.h"

namespace gradcheck {

/// The ops that an audit's command line asks for, each with the sources of its cases.
class Inventory {
 public:
  /// Throws InputError if there is none in any shard.
  Inventory(const Settings& settings, const SourceSettings& shared, Targets& targets);

  /// In an order that spreads a short run over the whole API.
  std::vector<OpCases> ops;
  /// For each op that counts as a function of the API, the one name of that function.
  std::map<std::string, std::string> functions;
  std::set<std::string> absent;        ///< They have specs, and the target lacks them.
  std::set<std::string> without_spec;  ///< The functions of the user's file that no spec calls.
  std::vector<std::string> others;     ///< The framework's functions that no suite has.
  std::vector<InputError> errors;
  Index total = 0;  ///< Of ops, in all shards.
  std::string run_id;

 private:
  [[nodiscard]] bool is_asked_for(const std::string& op, std::optional<SparseFormat> format = {}) const;
  [[nodiscard]] bool is_named(const std::string& name) const;
  /// The names of one function share a shard.
  [[nodiscard]] bool is_in_shard(const std::string& op) const;
  /// Null if the op is not for this run.
  OpCases* cases_of(const std::string& op, std::optional<SparseFormat> format = {});
  void add_spec(const Spec& spec);
  void add_sampled(const std::string& op);
  /// For each of these ops, with each sparse format that its forward pass takes.
  void add_sampled_pairs(const std::vector<std::string>& sampled);
  void put_in_order();

  const Settings& settings_;
  const SourceSettings& shared_;
  Targets& targets_;
  std::map<std::string, std::string> aliases_;
  std::map<std::string, OpCases> by_name_;
  std::set<std::string> in_all_shards_;
  /// All that --op and --case could have named.
  std::set<std::string> op_names_;
  std::set<std::string> case_names_;
  std::uint64_t content_ = 0;
};

}  // namespace gradcheck
