#pragma once

#include <deque>

#include "fuzz/search/source.h"

namespace gradcheck {

/// An op is verified once it has passed on this many shapes.
constexpr std::size_t shapes_to_verify = 3;

/// `OP:FORMAT`, or without a format the op's own name.
std::string pair_name(const std::string& op, std::optional<SparseFormat> format);

/// The cases of one op in an audit: from the catalogue, from a suite's specs, or from the framework's own
/// samples.
class OpCases : public CaseSource {
 public:
  /// A batch of samples for a seed, read on the calling thread's target.
  using Sampler = std::function<std::vector<Case>(std::uint64_t)>;

  /// With a format, these are the op's cases whose first sparse input has it.
  OpCases(std::string op, std::optional<SparseFormat> format, const SourceSettings& settings,
          const TargetInfo& info);

  void add(const Op& op);
  void add(std::shared_ptr<const CaseFamily> family);
  void add(Case seed);
  void add(Sampler sampler) { sampler_ = std::move(sampler); }

  /// Lets real cases be tried with complex numbers too, as a framework's own op must take or refuse them.
  void allow_complex_numbers() { tries_complex_ = true; }

  [[nodiscard]] bool offers(Task task) const override;
  std::optional<Attempt> next(Task task, Target& target, Clock::time_point deadline,
                              const std::vector<Features>& avoided) override;
  std::string excuse(const Case& failed, const Outcome& outcome, Target& target,
                     const CheckOptions& options) const override;
  void learn(const Case& tried, const Outcome& outcome) override;

  [[nodiscard]] const std::string& op() const { return op_; }
  [[nodiscard]] std::optional<SparseFormat> format() const { return format_; }
  /// Whether all that kept it from being verified is that the framework gives it no gradient.
  [[nodiscard]] bool lacks_gradient() const { return failures_ > 0 && failures_ == missing_gradients_; }
  [[nodiscard]] bool is_verified() const { return shapes_.size() >= shapes_to_verify; }

  /// Why its plain cases did not verify it.
  std::string setback = "no case could be made for it";
  Ways ways_run;

 private:
  /// A small case of ordinary values, in a shape that has not passed yet if it can find one.
  std::optional<Attempt> plain(Target& target, Clock::time_point deadline);
  std::optional<Attempt> searching(Target& target, Clock::time_point deadline,
                                   const std::vector<Features>& avoided);
  std::optional<Attempt> from_source(Target& target, Clock::time_point deadline,
                                     const std::vector<Features>& avoided);
  std::optional<Attempt> next_sample();
  std::optional<Attempt> mutant();
  std::optional<Attempt> variation();
  [[nodiscard]] bool is_new_shape(const Case& made) const;

  std::string op_;
  std::optional<SparseFormat> format_;
  const SourceSettings& settings_;
  const TargetInfo& info_;
  Draw draw_;
  const Op* catalogue_op_ = nullptr;
  std::vector<std::shared_ptr<const CaseFamily>> families_;
  std::deque<Source> sources_;
  Source* last_source_ = nullptr;  ///< Of the last case.
  Sampler sampler_;
  std::deque<Case> samples_;  ///< Those that have not been run.
  std::vector<Case> passed_;  ///< Small ones, with a gradient that is not zero.
  std::set<std::string> shapes_;
  Ways faulty_ways_;
  int plain_cases_ = 0;
  int failures_ = 0;
  int missing_gradients_ = 0;
  Index runs_ = 0;
  Index compiled_ = 0;
  bool tries_complex_ = false;
  Index made_ = 0;
  Index source_turns_ = 0;
  Index special_turns_ = 0;
  Index batches_ = 0;
};

}  // namespace gradcheck
