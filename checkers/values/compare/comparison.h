#pragma once

#include "checkers/values/compare/reruns.h"
#include "checkers/values/oracle/oracle.h"

namespace gradcheck {

/// Holds an op to an oracle, within what rounding can do to this computation at these inputs. It serves
/// every dtype, layout and way.
class Comparison {
 public:
  /// If it `explains`, its findings name the mistakes of fused kernels. Throws CallFailed if the oracle does
  /// not run.
  Comparison(const Subject& tested, Oracle& oracle, bool explains, std::uint64_t seed);

  Assessment outputs();
  /// `truth` is the oracle's gradient for the same dy. A pass rests on the `is_main` trial, so only that one
  /// must be sharp.
  Assessment gradients(const Trial& trial, const Claims& truth, bool is_main);
  /// For an oracle with no gradient to trust: by differences of its outputs. The first trial is the main one.
  Assessment by_probes(const std::vector<TellingTrial>& trials);

  /// Whether all that was compared was so close that no rounding had to be measured.
  bool is_close = true;
  bool met_kinks = false;  ///< In `by_probes`.
  /// For a named oracle: how accurate the op was in the main trial.
  std::vector<std::string> accuracy_notes;

 private:
  /// The outputs, or the gradients for some weights, of op and oracle.
  struct Results {
    Tensor weights;
    Claims got;
    Claims truth;
  };

  /// Clears the results that need no measured noise, and returns the fields of the others, with their centre.
  std::vector<Field> open_fields(Results& results, std::optional<Centre>& centre, Assessment& cleared);
  std::vector<Rows> open_rows(const Results& results, Assessment& cleared) const;
  /// Empty for an oracle that is not named, or does not run in the op's dtype.
  Tensors plain_results(const Tensor& weights);
  [[nodiscard]] Basis basis(DType arithmetic, bool of_outputs) const {
    return {oracle_.kin, arithmetic, of_outputs};
  }
  /// `place` is -1 for an output.
  void explain(Finding& finding, const Field& field, const Excess& excess, int place) const;

  Subject tested_;
  Oracle& oracle_;
  Subject exact_;
  std::optional<Subject> guided_;
  Tensors plain_;
  bool explains_;
  std::uint64_t seed_;
};

/// Keeps only the findings of a further trial, and says in them what its dy is like.
void say_when(Assessment& found, const TellingTrial& trial);

}  // namespace gradcheck
