#pragma once

#include "checkers/function/subject.h"

namespace gradcheck {

/// The subject with some float outputs left out of every pass. They keep their numbers, as empty tensors
/// of integers.
Subject without_outputs(const Subject& whole, const std::vector<int>& left_out);

}  // namespace gradcheck
