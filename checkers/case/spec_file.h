#pragma once

#include <memory>
#include <string>
#include <vector>

#include "checkers/io/json.h"

namespace gradcheck {

constexpr Index max_sweep_cases = 1'000'000;
constexpr std::size_t max_run_cases = 5'000'000;

/// One case of a file, not yet read in depth: a run holds only these, and makes tensors as it goes.
struct Spec {
  std::string name;
  std::shared_ptr<const std::string> file;
  Json source;
  Index combination = 0;  ///< Which case of the source's sweep.

  /// The source with its sweep applied.
  [[nodiscard]] Json json() const;
  /// Of what the source means, but for its sweep.
  [[nodiscard]] std::uint64_t content_hash() const;
};

struct SpecList {
  std::vector<Spec> specs;
  std::vector<InputError> errors;
  std::vector<std::string> files;  ///< All that were opened.
};

/// Adds the cases of one file's text. A bad case costs only itself.
void add_specs(std::string bytes, const std::string& file, SpecList& list);

/// Reads files, folders (their .json and .jsonl files, recursively and sorted) and `-`. The files in
/// `not_specs`, such as a baseline, are passed over inside folders.
SpecList load_specs(const std::vector<std::string>& paths, const std::vector<std::string>& not_specs = {});

}  // namespace gradcheck
