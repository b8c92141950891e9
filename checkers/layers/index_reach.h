#pragma once

#include "checkers/layers/layers.h"

// What an op that took one bad index has made of it, told by which entries its outputs then depend on.
namespace gradcheck {

/// The gradient at the case's own inputs must have been verified.
class IndexReach {
 public:
  IndexReach(CaseCheck& check, int input, Index position, Tensors outputs);

  /// An output that depends on an entry which no valid index in that place reaches.
  std::optional<Finding> find_neighbour();
  /// An output that shows the bad index to have been used as this valid one.
  std::optional<Finding> find_use_as(Index valid);

 private:
  struct Dependence {
    Term output;
    Term entry;  ///< Its tensor is a place in `wrt`.
  };

  /// With this index in the place. Each round but 0 has other floats, since a maximum or a gate hides an
  /// entry.
  Answer answer_for(Index index, int round, std::optional<Term> output);
  /// A few of the entries that differ from those for this index.
  std::vector<Term> outputs_unlike(Index valid);
  /// One that none of these indices shows in any round.
  std::optional<Dependence> find_dependence_beyond(const std::vector<Index>& indices,
                                                   const std::vector<Term>& outputs);
  [[nodiscard]] Finding finding_of(const Dependence& dependence, std::string_view remark) const;

  CaseCheck& check_;
  const Case& case_;
  int input_;
  Index position_;
  Index bad_;
  Index valid_count_;
  Tensors outputs_;
};

}  // namespace gradcheck
