#pragma once

#include "checkers/values/counterpart/excess.h"

namespace gradcheck {

/// Runs op and reference again near the case's inputs. A fault stays as it is there, while rounding falls
/// anew. So an error that no disturbance of the reference predicts, such as that of a backward pass which
/// starts from its rounded output, need not convict.
class Reruns {
 public:
  /// Both must outlive it. Nothing runs until a field has an excess.
  Reruns(const Subject& tested, const Centre& centre, std::uint64_t seed)
      : tested_(tested), centre_(centre), seed_(seed) {}

  /// The excess of result `k`, if it is gross, lasts at the nearby inputs, or comes from the backward pass's
  /// own rounding. Otherwise, the field's deviations are raised to the errors that were seen.
  std::optional<Excess> standing_excess(Field& field, std::size_t k);

 private:
  /// The op's error in each result. Empty if either side fails there.
  [[nodiscard]] Tensors errors_at(bool moves_inputs, std::uint64_t seed) const;
  bool has_noisy_backward(const Field& field, std::size_t k);
  std::optional<Excess> lasting_excess(Field& field, std::size_t k);

  const Subject& tested_;
  const Centre& centre_;
  std::uint64_t seed_;
  std::optional<Tensors> for_other_dy_;
  std::optional<std::vector<Tensors>> nearby_;
};

}  // namespace gradcheck
