#pragma once

#include <span>

#include "checkers/io/descriptor.h"

namespace gradcheck {

/// A file in memory, mapped here and by a worker, in which large tensors travel. It has a lane for each
/// request that can be under way, whose first half leads to the worker. Where it cannot be had, all of that
/// is empty.
/// A worker that greets with `shared_memory` finds it on descriptor 5, as four equal parts: to the worker and
/// from it in lane 0, then the same in lane 1. A request names its `lane`, and the reply uses the same one. A
/// tensor is then a text: `float64 3 4@96` lies at byte 96 of the payload, and `float64 3 4#96` at byte 96 of
/// its part of the file. Tensors of 4,096 bytes or more go there while it has room.
class SharedMemory {
 public:
  static constexpr std::size_t lanes = 2;

  SharedMemory() = default;
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  /// Gives an empty memfd its size, and maps it.
  void open(const Descriptor& file);

  [[nodiscard]] std::span<char> outgoing(std::size_t lane) const { return part(2 * lane); }
  [[nodiscard]] std::span<char> incoming(std::size_t lane) const { return part(2 * lane + 1); }

 private:
  [[nodiscard]] std::span<char> part(std::size_t number) const {
    const std::size_t size = bytes_.size() / (2 * lanes);
    return bytes_.subspan(number * size, size);
  }

  std::span<char> bytes_;
};

}  // namespace gradcheck
