#pragma once

#include "fuzz/shrink/shrink.h"

namespace gradcheck {

/// A standalone script in the target's own language for the first finding; nothing if it has none.
std::optional<std::string> write_repro(const Failing& failing, Target& target);

}  // namespace gradcheck
