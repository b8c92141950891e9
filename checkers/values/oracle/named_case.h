#pragma once

#include "checkers/targets/target.h"

namespace gradcheck {

/// What a spec's `reference` or `surrogate` names, as a case with the inputs of the one under test.
struct NamedCase {
  enum class Home { target, catalogue, identity };

  Home home;
  Case called;  ///< In the dtypes of the case under test.
};

/// `key` is the spec's, for errors. Throws InputError if there is no such op, or it takes other arguments.
NamedCase find_named_case(const Case& checked, const TargetInfo& info, const std::string& key,
                          const std::string& name);

}  // namespace gradcheck
