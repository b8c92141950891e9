#include "ops/buffer.h"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#endif

// The header is poisoned, as the red zone before the data, so only unchecked code may touch it.
// That rules out std::atomic, whose functions are checked.
#define READS_HEADER __attribute__((no_sanitize("address")))

namespace gradcheck {

Buffer::Buffer(std::size_t bytes) {
  void* const memory = std::malloc(sizeof(Header) + bytes);
  if (memory == nullptr) throw std::bad_alloc();
  // With small pages, faulting a large tensor in costs more than computing it.
  constexpr std::size_t page = 4096;
  if (bytes >= (std::size_t{4} << 20)) {
    void* start = memory;
    if (std::align(page, page, start, bytes) != nullptr) madvise(start, bytes, MADV_HUGEPAGE);
  }
  header_ = new (memory) Header{1};
  ASAN_POISON_MEMORY_REGION(header_, sizeof(Header));
}

READS_HEADER bool Buffer::is_shared() const {
  return header_ != nullptr && __atomic_load_n(&header_->owners, __ATOMIC_ACQUIRE) > 1;
}

READS_HEADER void Buffer::retain() { __atomic_add_fetch(&header_->owners, 1, __ATOMIC_RELAXED); }

READS_HEADER void Buffer::release() {
  if (__atomic_sub_fetch(&header_->owners, 1, __ATOMIC_ACQ_REL) == 0) std::free(header_);
}

}  // namespace gradcheck
