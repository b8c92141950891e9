#pragma once

#include "checkers/values/compare/excess.h"

namespace gradcheck {

/// Runs op and oracle again near the case's inputs. A fault stays as it is there, while rounding falls
/// anew. So an error that no disturbance of the oracle predicts, such as that of a backward pass which
/// starts from its rounded output, need not convict.
class Reruns {
 public:
  /// All three must outlive it. Nothing runs until a field has an excess.
  Reruns(const Subject& tested, const Subject& exact, const Centre& centre, std::uint64_t seed)
      : tested_(tested), exact_(exact), centre_(centre), seed_(seed) {}

  /// The excess of result `k`, if it is gross, lasts at the nearby inputs, or comes from the backward pass's
  /// own rounding. Otherwise, the field's deviations are raised to the errors that were seen.
  std::optional<Excess> standing_excess(Field& field, std::size_t k);

  /// The errors of result `k` at each of the nearby inputs.
  Tensors nearby_errors(std::size_t k);

 private:
  /// For each run, the op's error in each result. A run in which either side fails is left out.
  [[nodiscard]] std::vector<Tensors> errors_of(int runs, bool moves_inputs, std::uint64_t seed) const;
  bool has_noisy_backward(const Field& field, std::size_t k);
  std::optional<Excess> lasting_excess(Field& field, std::size_t k);

  const Subject& tested_;
  const Subject& exact_;
  const Centre& centre_;
  std::uint64_t seed_;
  std::optional<std::vector<Tensors>> for_other_dy_;
  std::optional<std::vector<Tensors>> nearby_;
};

}  // namespace gradcheck
