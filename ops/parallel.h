#pragma once

#include <algorithm>
#include <functional>

#include "ops/shape.h"

namespace gradcheck {

int available_cores();
/// Sets the number of threads, the caller included, that all loops share. Call it outside any loop.
void set_thread_count(int threads);
int thread_count();
/// The calling thread's number, in [0, thread_count()).
int thread_number();

/// Runs `body(i)` for each i in [0, count). Loops nest: a thread with no case left to check helps
/// with the kernels of another. The first exception is rethrown.
void parallel_for(Index count, const std::function<void(Index)>& body);

constexpr Index chunk_elements = 1 << 16;

/// Runs `body(first, last)` over [0, count). The chunks do not depend on the number of threads.
template <class Body>
void parallel_chunks(Index count, Index chunk, const Body& body) {
  if (count <= chunk) return body(0, count);
  parallel_for((count + chunk - 1) / chunk,
               [&](Index i) { body(i * chunk, std::min(count, (i + 1) * chunk)); });
}

/// How many rows of `width` elements make a chunk.
inline Index rows_per_chunk(Index width) {
  return std::max<Index>(1, chunk_elements / std::max<Index>(width, 1));
}

/// Adds up `body(first, last)` over the chunks, in their order.
template <class Body>
auto parallel_sum(Index count, const Body& body) {
  if (count <= chunk_elements) return body(0, count);
  std::vector<decltype(body(0, 0))> parts((count + chunk_elements - 1) / chunk_elements);
  parallel_chunks(count, chunk_elements,
                  [&](Index first, Index last) { parts[first / chunk_elements] = body(first, last); });
  for (std::size_t i = 1; i < parts.size(); ++i) parts[0] += parts[i];
  return parts[0];
}

}  // namespace gradcheck
