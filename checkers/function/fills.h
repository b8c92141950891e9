// A fill is an output that hardly moves and dwarfs those that do, as the -1e9 of a masked logit does.
#pragma once

#include "checkers/function/subject.h"

namespace gradcheck {

/// The subject with its fills set aside, as infinite outputs are. Nothing if it has none.
std::optional<Subject> without_fills(const Subject& subject);

}  // namespace gradcheck
