#pragma once

#include "checkers/case/family/case_family.h"
#include "fuzz/harness/choices.h"

// The input of a kernel harness for a family: `family`, a hash of its name, perhaps a word for a trigger or
// for a far member, a newline, then the choices.
namespace gradcheck {

using CaseFamilies = std::vector<CaseFamily>;

/// The families that the target can run, from the files that $GRADCHECK_SPECS names, or else from
/// `default_paths`, which ends with a null. Ends the process if one cannot be read.
CaseFamilies load_families(const char* const* default_paths, const TargetInfo& info);

/// Null if the input names none.
const CaseFamily* named_family(Bytes input, const CaseFamilies& families);

/// Whatever the choices are, they give a member, or a member with one bad index.
Case decode_member(Bytes input, const CaseFamily& family, const TargetInfo& info);

/// For LLVMFuzzerCustomMutator. Coverage does not show a size that overflows an integer, and a large member
/// takes as long as a hundred small ones, so large members get a fixed share of the time.
class MemberMutator {
 public:
  /// The result is an input of this family.
  std::size_t mutate(std::uint8_t* data, std::size_t size, std::size_t capacity, Random& random,
                     const CaseFamily& family);

 private:
  double spent_on_large_ = 1e5;  ///< Small members come first.
  double spent_on_small_ = 0;
  std::map<const CaseFamily*, double> largest_;
};

}  // namespace gradcheck
