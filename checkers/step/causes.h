#pragma once

#include "checkers/outcome.h"
#include "checkers/step/culprits.h"

namespace gradcheck::step {

/// A finding for each parameter that a search has named, with its cause where an experiment shows one.
std::vector<Finding> explain(Point& point, const Slope& whole, const Search& search);

/// For a part whose copies have different gradients.
Finding explain_disagreement(const Point& point, std::size_t part, const std::optional<Slope>& slope);

/// `rank 1`, `ranks 0 and 1`, `ranks 0, 1 and 3`
std::string ranks_in_words(const std::vector<int>& ranks);

}  // namespace gradcheck::step
