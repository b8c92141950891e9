#pragma once

#include <span>

#include "checkers/io/descriptor.h"

namespace gradcheck {

/// A file in memory, mapped here and by a worker, in which large tensors travel: to the worker in its first
/// half, and back in the second. Where it cannot be had, both halves are empty.
class SharedMemory {
 public:
  SharedMemory() = default;
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  /// Gives an empty memfd its size, and maps it.
  void open(const Descriptor& file);

  [[nodiscard]] std::span<char> outgoing() const { return bytes_.first(bytes_.size() / 2); }
  [[nodiscard]] std::span<char> incoming() const { return bytes_.last(bytes_.size() / 2); }

 private:
  std::span<char> bytes_;
};

}  // namespace gradcheck
