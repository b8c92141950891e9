#pragma once

#include <string>

// What a process that runs native kernels prints as it dies.
namespace gradcheck {

/// While one lives, a report names this function of this kernel.
class RunningKernel {
 public:
  RunningKernel(const char* kernel, const char* function, bool has_null_gradient = false);
  ~RunningKernel();
  RunningKernel(const RunningKernel&) = delete;
  RunningKernel& operator=(const RunningKernel&) = delete;
};

/// Prints which kernel is running, and which of its buffers the address missed.
void report_stray_access(const void* address, bool has_address = true);

/// From now on, a fatal signal prints that, and the stack's frames in the library that holds `code`.
void report_crashes_in(const void* code);

}  // namespace gradcheck
