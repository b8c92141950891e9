#pragma once

#include <filesystem>
#include <list>
#include <mutex>

#include "fuzz/cause.h"
#include "fuzz/shrink/shrink.h"

namespace gradcheck {

/// The distinct faults of a run, each with its spec file in one folder. Safe to share between threads.
class Findings {
 public:
  struct Entry {
    Cause cause;
    Failing failing;
    bool is_confirmed = false;
    bool is_new = true;
    bool is_smallest = true;  ///< Shrinking was not cut short.
  };

  explicit Findings(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Remembers a finding that an earlier run stored, and that still fails. One with no file gets one.
  void add_stored(Failing failing);
  /// Writes the spec at once, unless the fault is known.
  void add(Failing shrunk, bool is_smallest);
  /// For a finding of this run that a fresh worker does not show.
  void withdraw(const Entry& entry);

  [[nodiscard]] std::vector<Cause> causes_in(const std::string& op) const;
  [[nodiscard]] std::size_t size() const;
  /// Only for use while no other thread adds.
  std::list<Entry>& entries() { return entries_; }

 private:
  void write(Failing& failing) const;

  std::filesystem::path folder_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace gradcheck
