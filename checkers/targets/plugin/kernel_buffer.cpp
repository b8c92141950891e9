#include "checkers/targets/plugin/kernel_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>
#include <vector>

namespace gradcheck {
namespace {

constexpr std::size_t guard_bytes = std::size_t{1} << 20;  // Wide, since a bad index skips whole rows.
constexpr std::array<char, 8> poison_bytes{'\xfd', '\x7f', '\xfd', '\x7f', '\xfd', '\x7f', '\xfd', '\x7f'};

std::mutex live_buffers_mutex;
std::vector<const KernelBuffer*> live_buffers;

/// Mapping and unmapping would take most of a call's time, so a few are kept for the next one.
constexpr std::size_t most_spare_mappings = 64;
constexpr std::size_t largest_spare_mapping = 4 * guard_bytes;
thread_local std::vector<std::pair<std::size_t, char*>> spare_mappings;

/// Memory with a guard at each end.
char* take_mapping(std::size_t size) {
  const auto spare = std::find_if(spare_mappings.begin(), spare_mappings.end(),
                                  [&](const auto& kept) { return kept.first == size; });
  if (spare != spare_mappings.end()) {
    char* const memory = spare->second;
    spare_mappings.erase(spare);
    return memory;
  }
  void* const memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  mprotect(static_cast<char*>(memory) + guard_bytes, size - 2 * guard_bytes, PROT_READ | PROT_WRITE);
  return static_cast<char*>(memory);
}

void give_back_mapping(char* memory, std::size_t size) {
  spare_mappings.emplace_back(size, memory);
  if (size <= largest_spare_mapping && spare_mappings.size() <= most_spare_mappings) return;
  const auto dropped = size > largest_spare_mapping ? spare_mappings.end() - 1 : spare_mappings.begin();
  munmap(dropped->second, dropped->first);
  spare_mappings.erase(dropped);
}

void fill_with_poison(char* memory, std::size_t count) {
  std::size_t done = std::min(count, poison_bytes.size());
  std::memcpy(memory, poison_bytes.data(), done);
  for (; done < count; done *= 2) std::memcpy(memory + done, memory, std::min(done, count - done));
}

}  // namespace

KernelBuffer::KernelBuffer(Label named, std::size_t bytes, Placement placement, std::size_t alignment,
                           std::size_t lead_bytes)
    : label(named), lead(lead_bytes), size_(bytes), reach_(guard_bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (bytes + page - 1) / page * page;
  if (lead > 0) {
    // Wide enough for an offset that has wrapped in 32 bits.
    constexpr std::size_t far_guard = std::size_t{1} << 35;
    is_watched_ = placement == Placement::after_watched_rows;
    const std::size_t before = (lead + page - 1) / page * page;
    reach_ = before + far_guard;
    mapped_ = reach_ + usable + guard_bytes;
    void* const memory =
        mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
    start_ = static_cast<char*>(memory);
    data_ = start_ + reach_;
    const std::size_t open = is_watched_ ? before : 0;
    mprotect(data_ - open, open + usable, PROT_READ | PROT_WRITE);
    madvise(data_ - open, open + usable, MADV_NOHUGEPAGE);
  } else if (placement == Placement::heap) {
    // On the heap, what lies further away may as well be the kernel's own memory.
    reach_ = 16;
    void* memory = nullptr;
    if (posix_memalign(&memory, std::max(alignment, alignof(std::max_align_t)), bytes > 0 ? bytes : 1) != 0)
      throw std::bad_alloc();
    data_ = start_ = static_cast<char*>(memory);
  } else {
    mapped_ = usable + 2 * guard_bytes;
    start_ = take_mapping(mapped_);
    data_ = start_ + guard_bytes;
    // A stray read must not depend on what an earlier call left here.
    std::memset(placement == Placement::before_guard ? data_ : data_ + bytes, 0, usable - bytes);
    if (placement == Placement::before_guard) {
      gap_ = (usable - bytes) % alignment;
      data_ += usable - bytes - gap_;
      fill_with_poison(data_ + bytes, gap_);
    }
  }
  const std::lock_guard lock(live_buffers_mutex);
  live_buffers.push_back(this);
}

KernelBuffer::~KernelBuffer() {
  if (mapped_ > 0) {
    give_back_mapping(start_, mapped_);
  } else {
    std::free(start_);
  }
  const std::lock_guard lock(live_buffers_mutex);
  std::erase(live_buffers, this);
}

void KernelBuffer::poison() const { fill_with_poison(data_, size_); }

std::ptrdiff_t KernelBuffer::find_poison(std::size_t element_size) const {
  for (std::size_t from = 0; from < size_;) {
    const void* const found = memmem(data_ + from, size_ - from, poison_bytes.data(), element_size);
    if (found == nullptr) break;
    const std::size_t at = static_cast<const char*>(found) - data_;
    if (at % element_size == 0) return static_cast<std::ptrdiff_t>(at / element_size);
    from = at + 1;
  }
  return -1;
}

const char* KernelBuffer::find_overrun() const {
  for (std::size_t i = 0; i < gap_; ++i) {
    if (data_[size_ + i] != poison_bytes[i % 2]) return data_ + size_ + i;
  }
  return nullptr;
}

bool KernelBuffer::is_lead_touched() const {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> present(is_watched_ ? (lead + page - 1) / page : 0);
  return !present.empty() &&
         (mincore(data_ - present.size() * page, present.size() * page, present.data()) != 0 ||
          std::ranges::any_of(present, [](unsigned char bits) { return (bits & 1) != 0; }));
}

const KernelBuffer* KernelBuffer::nearest_to(const char* address) {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  const KernelBuffer* nearest = nullptr;
  std::uintptr_t least = UINTPTR_MAX;
  for (const KernelBuffer* buffer : live_buffers) {
    const auto first = reinterpret_cast<std::uintptr_t>(buffer->data_);
    const std::uintptr_t distance = at < first ? first - at : at - std::min(at, first + buffer->size_);
    if (distance >= least || distance > buffer->reach_) continue;
    least = distance;
    nearest = buffer;
  }
  return nearest;
}

}  // namespace gradcheck
