#pragma once

#include "checkers/values/compare/field.h"

namespace gradcheck {

/// The root mean square, over all entries that have a true value. Infinite if one of them is not finite.
double error_size(const Tensor& got, const Tensor& truth);

/// The notes of a pass. `plain` are the gradients of the counterpart `name` in the op's dtype, if it has any.
std::vector<std::string> describe_accuracy(const Subject& tested, const std::vector<Field>& fields,
                                           const Tensors& plain, const std::string& name);

}  // namespace gradcheck
