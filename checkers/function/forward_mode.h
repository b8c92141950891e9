#pragma once

#include "checkers/function/subject.h"

namespace gradcheck {

/// How the flat outputs move for each list of tangents, which has one for each differentiated input. Throws
/// CallFailed if forward mode fails or returns a wrong shape.
Tensors pushed_forward(const Subject& subject, const std::vector<Tensors>& tangents, const Point& point = {});

/// Tangents that are zero but for the terms, whose `tensor` is a place.
Tensors tangents_of(const Subject& subject, std::span<const Term> terms);

/// Leaves out the outputs of weight 0, which need not be finite.
double weighted_sum(const Tensor& weights, const Tensor& values);

/// Makes the witness one about the weighted sum of the outputs' tangents, in a call of the subject.
void restate_as_pushforward(const Subject& subject, const Tensors& tangents, const Tensor& weights,
                            Witness& witness);

/// The subject, with these entries of its gradient taken from forward mode, at one call each.
Subject with_forward_entries(const Subject& subject, std::vector<Term> entries);

}  // namespace gradcheck
