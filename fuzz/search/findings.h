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
    Entry(Failing found, bool confirmed, bool smallest);

    Cause cause;
    Failing failing;
    bool is_confirmed;
    bool is_smallest;  ///< Shrinking was not cut short.
    bool is_new = true;
    double largest_error = 0;  ///< Of all its cases.
  };

  explicit Findings(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Remembers a finding that an earlier run stored, and that still fails. One with no file gets one.
  void add_stored(Failing failing);
  /// Writes the spec at once, unless the fault is known.
  void add(Entry entry);
  /// For a finding of this run that has been run again.
  void replace(const Entry& old, Entry entry);
  /// Counts a failure as one more case of the finding that is most like it. False if none has its symptom.
  bool count_in(const Failing& unshrunk);

  [[nodiscard]] bool has(const Cause& cause) const;
  /// Whether the case has all that some finding needs.
  [[nodiscard]] bool explain(const Failing& unshrunk) const;
  [[nodiscard]] std::size_t size() const {
    const std::lock_guard lock(mutex_);
    return entries_.size();
  }
  /// Only for use while no other thread adds.
  std::list<Entry>& entries() { return entries_; }

 private:
  void write(Failing& failing) const;

  std::filesystem::path folder_;
  mutable std::recursive_mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace gradcheck
