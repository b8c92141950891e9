#pragma once

#include "fuzz/harness/choices.h"

// For a crash that needs earlier inputs. An artifact may be a sequence: `after`, a newline, and then each
// input behind two bytes of its length.
namespace gradcheck {

/// The input itself, unless it is a sequence.
std::vector<Bytes> inputs_in(Bytes input);

/// If $GRADCHECK_HISTORY names a folder, keeps the first and the latest inputs in a file there, which
/// outlasts any death of the process.
void remember_input(Bytes input);

/// If the artifact does not crash by itself, rewrites it as the shortest sequence from that folder that does.
/// Each try is a child of this process, which must not have run any input.
void recall_inputs(const std::string& artifact, void (*run)(Bytes));

}  // namespace gradcheck
