#pragma once

namespace gradcheck {

/// Signals, cores and the allocator. Call it first in main.
void set_up_process();

}  // namespace gradcheck
