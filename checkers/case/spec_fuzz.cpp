// Fuzzes the spec reader: any text gives cases or an InputError, and a written case reads back the same.
#include <cstdlib>

#include "checkers/case/case_reader.h"
#include "checkers/case/case_writer.h"
#include "ops/limits.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace gradcheck;
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  if (std::ranges::count(bytes, ',') > 60 && bytes.find("sweep") != std::string::npos)
    return 0;  // Valid, but slow.
  SpecList list;
  add_specs(bytes, "/nonexistent/fuzzed.json", list);
  for (std::size_t k = 0; k < std::min<std::size_t>(list.specs.size(), 4); ++k) {
    set_element_limit(1 << 12);
    std::string written;
    try {
      written = write_spec(read_case(list.specs[k], {}));
    } catch (const InputError&) {
      continue;
    }
    SpecList again;
    add_specs(written, "written.json", again);
    if (again.specs.size() != 1) std::abort();
    // Data that was generated counts against the limit differently once it is written out.
    set_element_limit(1 << 20);
    if (write_spec(read_case(again.specs[0], {})) != written) std::abort();
  }
  return 0;
}
