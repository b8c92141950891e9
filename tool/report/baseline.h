#pragma once

#include <filesystem>
#include <map>
#include <set>

#include "tool/report/report.h"

namespace gradcheck {

constexpr int baseline_schema = 1;

/// What a team has accepted: the cases that fail, and those that are verified. Cases go by name, and so do an
/// audit's ops.
struct Baseline {
  struct Fault {
    FindingKind kind;
    std::string input;
    std::optional<Way> way;
    int order = 1;
    std::optional<double> error;
  };
  struct Failure {
    std::set<std::string> kinds;
    std::string reason;
    std::string spec;  ///< Of a search's finding, as JSON text.
    /// An entry from before these were recorded has none.
    std::string op;
    std::vector<Fault> faults;
  };

  /// Throws InputError.
  static Baseline parse(std::string bytes);
  [[nodiscard]] std::string render() const;

  /// Marks each row with how it compares, and adds one for what is no longer verified.
  void compare(Report& report) const;
  /// Takes over the cases that ran, and keeps their reasons. Other entries stay unless `prune` is set.
  void update(const Report& report, bool prune);

  std::map<std::string, Failure> failures;
  std::set<std::string> verified;
  /// By entry: its spec file, from `folder`.
  std::map<std::string, std::string> files;
  std::filesystem::path folder = ".";
};

/// An empty one if there is no such file.
Baseline read_baseline(const std::string& path);

/// Reads, updates and writes under a lock, so that shards can share the file.
void update_baseline_file(const std::string& path, const Report& report, bool prune);

}  // namespace gradcheck
