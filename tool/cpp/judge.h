#pragma once

#include "tool/cpp/callee.h"

namespace gradcheck::inline cpp::detail {

/// Checks the callee that `make` gives. Misuse, from there or later, becomes the verdict "error".
Result judge(const std::function<std::unique_ptr<Callee>()>& make, const Options& options);

/// With `is_by_entry`, the findings' entries are a Jacobian's rows and columns, and not the engine's.
Result result_of(Assessment found, const Callee& callee, bool is_by_entry);
Result error_result(const std::string& reason);

}  // namespace gradcheck::inline cpp::detail
