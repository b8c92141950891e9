#pragma once

#include <map>
#include <set>
#include <string>

#include "checkers/io/json.h"
#include "checkers/io/json_writer.h"

namespace gradcheck {

/// How much of an API an audit has seen. Each function stands under one of its names, and with a sparse
/// format as `NAME:FORMAT`. Those pairs are counted apart.
struct Coverage {
  using Names = std::set<std::string>;

  /// The reason for a pair whose gradient is absent, and not wrong.
  static constexpr const char* no_gradient = "the framework has no gradient for that format";

  /// Nothing for a report that is not an audit's. Throws InputError.
  static std::optional<Coverage> read(const Json& report);
  void write(JsonOut& report) const;
  /// Takes in another shard's.
  void add(const Coverage& other);
  [[nodiscard]] std::string render_text(bool verbose) const;

  Names verified;
  /// Those that had their plain cases and are not verified, with the reason.
  std::map<std::string, std::string> unverified;
  Names unreached;     ///< The run ended before they had.
  Names uncovered;     ///< They have a gradient, and no spec.
  Names unclassified;  ///< They have no spec, and may have a gradient.
  /// For each optional way that was asked for, the number of ops that it ran on.
  std::map<std::string, Index> ops_by_way;
};

}  // namespace gradcheck
