#pragma once

#include "checkers/function/subject.h"

// Findings about a subject's numbers, each with the call on the target that shows it.
namespace gradcheck {

/// `x[3, 0]`
std::string entry_name(const Subject& subject, int place, Index index);

/// About the sum of some gradient entries, whose `tensor` is a place in `wrt`.
Finding wrong_entry(const Subject& subject, const std::vector<Term>& terms, const Tensor& weights, double got,
                    double expected, double bound);

/// About one element of an output.
Finding wrong_output(const Subject& subject, const Term& element, Mismatch mismatch, std::string source);

/// About an output's shape, or about the number of outputs if `wanted` is the shape of a missing one.
Finding wrong_output_shape(const Subject& subject, int output, std::optional<Shape> wanted,
                           std::string message);

}  // namespace gradcheck
