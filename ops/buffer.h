#pragma once

#include <cstddef>
#include <utility>

namespace gradcheck {

/// Shared, uninitialised memory. Unlike std::shared_ptr, it takes one allocation and still lets
/// AddressSanitizer see an access just outside either end.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t bytes);
  Buffer(const Buffer& other) : header_(other.header_) {
    if (header_ != nullptr) retain();
  }
  Buffer(Buffer&& other) noexcept : header_(std::exchange(other.header_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(header_, other.header_);
    return *this;
  }
  ~Buffer() {
    if (header_ != nullptr) release();
  }

  explicit operator bool() const { return header_ != nullptr; }
  [[nodiscard]] void* get() const { return header_ != nullptr ? header_ + 1 : nullptr; }
  [[nodiscard]] bool is_shared() const;

 private:
  struct alignas(std::max_align_t) Header {
    std::size_t owners;
  };

  void retain();
  void release();

  Header* header_ = nullptr;
};

}  // namespace gradcheck
