#include "checkers/targets/plugin/kernel_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <new>

namespace gradcheck {

KernelBuffer::KernelBuffer(std::size_t bytes, Placement placement) {
  if (placement == Placement::heap) {
    data_ = start_ = static_cast<char*>(std::malloc(bytes > 0 ? bytes : 1));
    if (data_ == nullptr) throw std::bad_alloc();
    return;
  }
  constexpr std::size_t guard = std::size_t{1} << 20;  // Wide, since a bad index skips whole rows.
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (bytes + page - 1) / page * page;
  void* const memory = mmap(nullptr, usable + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  start_ = static_cast<char*>(memory);
  mapped_ = usable + 2 * guard;
  mprotect(start_ + guard, usable, PROT_READ | PROT_WRITE);
  data_ = start_ + guard + (placement == Placement::before_guard ? usable - bytes : 0);
}

KernelBuffer::~KernelBuffer() {
  if (mapped_ > 0) {
    munmap(start_, mapped_);
  } else {
    std::free(start_);
  }
}

}  // namespace gradcheck
