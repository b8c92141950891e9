#include "checkers/targets/process/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>

namespace gradcheck {

void SharedMemory::open(const Descriptor& file) {
  constexpr std::size_t size = lanes * (64 << 20);  // Only the pages that are used take memory.
  // Sealed, since reading a page that the worker had cut off would kill this process.
  if (ftruncate(file.get(), size) != 0 || fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) return;
  void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (start != MAP_FAILED) bytes_ = {static_cast<char*>(start), size};
}

SharedMemory::~SharedMemory() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace gradcheck
