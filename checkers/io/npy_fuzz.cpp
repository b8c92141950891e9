// Fuzzes the .npy reader: any bytes give a tensor or a clear error.
#include "checkers/io/input_error.h"
#include "checkers/io/npy.h"
#include "ops/error.h"
#include "ops/limits.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace gradcheck;
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  set_element_limit(1 << 16);
  try {
    (void)parse_npy(bytes).values.converted_to(DType::float32);
  } catch (const InputError&) {
    return 0;
  } catch (const OpError&) {
    return 0;
  }
  return 0;
}
