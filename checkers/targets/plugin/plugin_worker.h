#pragma once

#include <string>

namespace gradcheck {

/// The main function of the process that loads a plugin and serves the protocol for it.
int run_plugin_worker(const std::string& library, const std::string& wide_library);

}  // namespace gradcheck
