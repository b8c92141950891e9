#pragma once

#include "checkers/verifier.h"

// What a spec's `expect` demands, checked to the rounding of the dtype.
namespace gradcheck {

std::optional<Finding> check_expected_outputs(const Subject& subject, Verifier& verifier);
Assessment check_expected_gradients(const Subject& subject, const Trial& given, Verifier& verifier);

}  // namespace gradcheck
