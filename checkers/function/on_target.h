#pragma once

#include "checkers/function/subject.h"

namespace gradcheck {

/// A case on its target, evaluated at the case's inputs. Results count as no better than `accuracy`.
/// The case must outlive the subject. Throws CallFailed if the forward pass fails.
Subject on_target(Session& session, const Case& checked, DType accuracy = DType::float64);

/// As the target itself reports it.
bool draws_random_numbers(const Subject& subject);

/// The subject with every call changed in one way, such as the layout of its tensors. The outputs are
/// taken to stay as they are.
Subject called_with(Subject subject, std::function<void(Request&)> change);

/// What `called_with` gave, with its own outputs. Its twins are called that way too.
Subject as_a_function_of_its_own(const Subject& variant);

}  // namespace gradcheck
