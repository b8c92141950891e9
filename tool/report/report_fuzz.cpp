// Fuzzes the report reader that `merge` uses, and every format on what it reads.
#include <cstdlib>

#include "tool/report/report.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace gradcheck;
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  Report report;
  try {
    report = parse_report(bytes);
  } catch (const InputError&) {
    return 0;
  }
  const std::string shown = render_text(report, {.verbose = true}) + render_junit(report) +
                            render_annotations(report) + render_step_summary(report);
  if (shown.find_first_of("\x1b\r") != std::string::npos) std::abort();
  if (std::ranges::count(render_html(report, ""), '<') != 4)
    std::abort();  // Those of its two script elements.
  const std::string written = render_json(report);
  if (render_json(parse_report(written)) != written) std::abort();
  return 0;
}
