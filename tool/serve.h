#pragma once

#include "checkers/case/tensor_files.h"
#include "checkers/targets/process/child_process.h"
#include "tool/settings.h"

namespace gradcheck {

/// The hidden argument that makes this program the engine of the Python process that started it.
constexpr std::string_view serve_argument = "--serve";

/// That process, as the target of one command.
struct Caller {
  Launch launch;
  HeldTensors tensors;
};

/// Runs one command for each job that comes in on standard input, which is a socket, until that closes.
/// Standard output and error are files that the caller reads, and `memory` is a memfd to share with it.
int serve(int memory, int (*run_command)(const Settings&));

}  // namespace gradcheck
