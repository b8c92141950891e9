#pragma once

#include <deque>

#include "fuzz/search/source.h"

namespace gradcheck {

/// A case, and whether nothing says that its op takes it.
struct Attempt {
  Case tried;
  bool may_be_refused = false;
};

/// The cases of one op in an audit: from the catalogue, from a suite's specs, or from the framework's own
/// samples. The stream depends on the seed and on the verdicts alone.
class OpCases {
 public:
  /// A batch of samples for a seed, read on the calling thread's target.
  using Sampler = std::function<std::vector<Case>(std::uint64_t)>;

  OpCases(std::string op, const SourceSettings& settings, const TargetInfo& info);

  void add(const Op& op);
  void add(std::shared_ptr<const CaseFamily> family);
  void add(Case seed);
  void add(Sampler sampler) { sampler_ = std::move(sampler); }

  /// Lets real cases be tried with complex numbers too, as a framework's own op must take or refuse them.
  void allow_complex_numbers() { tries_complex_ = true; }

  /// A small case of ordinary values, in a shape that has not passed yet if it can find one.
  std::optional<Attempt> plain(Target& target, Clock::time_point deadline);
  /// Any other. `avoided` are faults that cost a worker each time.
  std::optional<Attempt> searching(Target& target, Clock::time_point deadline,
                                   const std::vector<Cause>& avoided);
  /// Takes the outcome of the last case that it gave.
  void learn(const Case& tried, const Outcome& outcome);

  [[nodiscard]] const std::string& op() const { return op_; }
  /// How many shapes have passed with a gradient that is not zero.
  [[nodiscard]] std::size_t shapes_passed() const { return shapes_.size(); }
  /// Small cases that have.
  [[nodiscard]] const std::vector<Case>& passed() const { return passed_; }

 private:
  std::optional<Attempt> from_source(Target& target, Clock::time_point deadline,
                                     const std::vector<Cause>& avoided);
  std::optional<Attempt> next_sample();
  std::optional<Attempt> mutant();
  std::optional<Attempt> variation();
  [[nodiscard]] bool is_new_shape(const Case& made) const;
  std::optional<Attempt> named(std::optional<Attempt> made);

  std::string op_;
  const SourceSettings& settings_;
  const TargetInfo& info_;
  Draw draw_;
  const Op* catalogue_op_ = nullptr;
  std::vector<std::shared_ptr<const CaseFamily>> families_;
  std::deque<Source> sources_;
  Source* last_source_ = nullptr;  ///< Of the last case.
  Sampler sampler_;
  std::deque<Case> samples_;  ///< Those that have not been run.
  std::vector<Case> passed_;
  std::set<std::string> shapes_;
  bool tries_complex_ = false;
  Index made_ = 0;
  Index source_turns_ = 0;
  Index special_turns_ = 0;
  Index batches_ = 0;
};

}  // namespace gradcheck
