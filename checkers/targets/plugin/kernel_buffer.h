#pragma once

#include <cstddef>

namespace gradcheck {

/// A buffer touches only one guard unless it fills whole pages, so kernels run in both placements.
enum class Placement {
  heap,  ///< For builds whose sanitizer guards the heap.
  before_guard,
  after_guard
};

/// Memory for one tensor of a native kernel.
class KernelBuffer {
 public:
  KernelBuffer(std::size_t bytes, Placement placement);
  ~KernelBuffer();
  KernelBuffer(const KernelBuffer&) = delete;
  KernelBuffer& operator=(const KernelBuffer&) = delete;

  [[nodiscard]] char* data() const { return data_; }

 private:
  char* start_ = nullptr;
  char* data_ = nullptr;
  std::size_t mapped_ = 0;
};

}  // namespace gradcheck
