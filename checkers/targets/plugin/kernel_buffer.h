#pragma once

#include <cstddef>
#include <string_view>

namespace gradcheck {

/// A buffer touches only one guard unless it fills whole pages, so kernels run in both placements.
enum class Placement {
  heap,  ///< For builds whose sanitizer guards the heap.
  before_guard,
  after_guard,
  /// For the last rows of a table: those before them are zeros that show a touch, or mere address space.
  after_watched_rows,
  after_reserved_rows
};

constexpr std::size_t max_kernel_alignment = 4096;

/// Memory for one tensor of a native kernel.
class KernelBuffer {
 public:
  /// What a crash report calls it, such as `the input ` and `x`. Both must outlive the buffer.
  struct Label {
    std::string_view role;
    std::string_view name;
  };

  /// `alignment` is a power of two. `lead` is the bytes of the rows before it.
  KernelBuffer(Label named, std::size_t bytes, Placement placement, std::size_t alignment,
               std::size_t lead = 0);
  ~KernelBuffer();
  KernelBuffer(const KernelBuffer&) = delete;
  KernelBuffer& operator=(const KernelBuffer&) = delete;

  [[nodiscard]] char* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  /// Fills it with a NaN of every float dtype that no computation makes. Adding to that keeps it.
  void poison() const;
  /// The first element of this size that still holds the poison, or -1.
  [[nodiscard]] std::ptrdiff_t find_poison(std::size_t element_size) const;
  /// The first byte that was written in the gap which alignment leaves before the guard, or null.
  [[nodiscard]] const char* find_overrun() const;
  [[nodiscard]] bool is_lead_touched() const;

  /// The live buffer nearest to an address, or null if none is near. A signal handler may call it.
  static const KernelBuffer* nearest_to(const char* address);

  Label label;
  std::size_t lead;

 private:
  char* start_ = nullptr;
  char* data_ = nullptr;
  std::size_t size_;
  std::size_t gap_ = 0;
  std::size_t mapped_ = 0;
  std::size_t reach_ = 0;  ///< How far away an access is still blamed on it.
  bool is_watched_ = false;
};

}  // namespace gradcheck
