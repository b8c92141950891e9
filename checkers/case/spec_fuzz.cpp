// Fuzzes the spec reader: any text gives cases or an InputError, and a written case reads back the same.
#include <cstdlib>

#include "checkers/case/case_writer.h"
#include "checkers/case/family/case_family.h"
#include "checkers/case/generator.h"
#include "ops/limits.h"

namespace {

/// The spec's case, or a member of its family, which must lie inside that family.
gradcheck::Case case_of(const gradcheck::Spec& spec, std::uint64_t seed) {
  using namespace gradcheck;
  if (!is_family(spec)) return read_case(spec, {});
  const CaseFamily family(spec, {});
  Draw draw(seed);
  Case member = family.numbered(draw.below(8), draw, true);
  if (member.membership && !family.sizes().holds(member, member.membership->sizes)) std::abort();
  if (!member.has_reference() && member.nodes.size() == 1 && !member.expect.error && draw.one_in(3) &&
      plant_bad_index(member, draw) && !member.broken_index_rule())
    std::abort();
  return member;
}

}  // namespace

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
      written = write_spec(case_of(list.specs[k], stable_hash(bytes)));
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
