#pragma once

#include "checkers/function/function.h"

namespace gradcheck {

/// The function of free values: each input that has a domain is mapped onto it first. At the case's own
/// inputs the map changes nothing. The case must outlive the function.
FunctionPointer on_domains(FunctionPointer function, const Case& checked);

/// What a gradient for one of the case's inputs is in those free values.
Tensor along_domain(const Case& checked, int input, const Tensor& gradient);

}  // namespace gradcheck
