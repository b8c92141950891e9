// Fuzzes the baseline reader: any text gives a baseline or an InputError, and one that is written reads back
// the same.
#include <cstdlib>

#include "tool/report/baseline.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace gradcheck;
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  std::string written;
  try {
    written = Baseline::parse(bytes).render();
  } catch (const InputError&) {
    return 0;
  }
  if (Baseline::parse(written).render() != written) std::abort();
  return 0;
}
