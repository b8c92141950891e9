#pragma once

#include "checkers/targets/plugin/kernel_call.h"

namespace gradcheck {

/// A C program that calls a plugin's kernel and tests `assertion`. `call` has its
/// inputs, attributes and output shapes.
std::string write_kernel_script(const Case& loaded, const Kernel& kernel, const gradcheck_call& call,
                                const Request& request, const std::string& assertion);

}  // namespace gradcheck
