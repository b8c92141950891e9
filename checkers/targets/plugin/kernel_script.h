#pragma once

#include "checkers/targets/include/gradcheck_plugin.h"
#include "checkers/targets/target.h"

namespace gradcheck {

/// A C program that makes one call of a plugin's kernel and tests `assertion`. `call` has its
/// inputs, attributes and output shapes.
std::string write_kernel_script(const Case& loaded, const gradcheck_call& call, const Request& request,
                                const std::string& assertion);

}  // namespace gradcheck
