#pragma once

#include <string>
#include <vector>

// The command of an `exec:` target, which /bin/sh runs.
namespace gradcheck {

/// The command, with `exec` before its last program where that changes nothing else. A shell that stays
/// would keep the worker's socket open, and turn its signal into an exit status.
std::string replacing_the_shell(const std::string& command);

/// The words that may name a file which it reads.
std::vector<std::string> words_read_by(const std::string& command);

}  // namespace gradcheck
