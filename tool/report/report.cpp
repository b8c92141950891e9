#include "tool/report/report.h"

#include <filesystem>
#include <tuple>

namespace gradcheck {
namespace {

namespace fs = std::filesystem;

fs::path top_of_checkout() {
  std::error_code unknown;
  for (const char* variable : {"GITHUB_WORKSPACE", "CI_PROJECT_DIR"}) {
    const char* const top = std::getenv(variable);
    if (top != nullptr && fs::is_directory(top, unknown)) return fs::canonical(top, unknown);
  }
  fs::path here = fs::current_path(unknown);
  for (fs::path folder = here; folder.has_relative_path(); folder = folder.parent_path()) {
    if (fs::exists(folder / ".git", unknown)) return folder;
  }
  return here;
}

}  // namespace

std::string linkable(const std::string& file) {
  if (file.empty() || file == "-") return "";
  static const fs::path top = top_of_checkout();
  std::error_code unknown;
  const fs::path inside = fs::absolute(file, unknown).lexically_normal().lexically_relative(top);
  return !inside.empty() && *inside.begin() != ".." ? inside : fs::path(file).lexically_normal();
}

Ledger Report::ledger() const {
  Ledger all = unlisted;
  for (const Row& row : rows) {
    if (row.has_run) all.enter(row.outcome);
  }
  return all;
}

bool Report::is_red(const Row& row) const {
  if (row.change != Change::none) return row.change != Change::known;
  return row.outcome.verdict == Verdict::fail || (strict && row.outcome.verdict != Verdict::pass);
}

int Report::exit_code() const {
  constexpr int stopped_by_signal = 130;
  if (!errors.empty()) return 2;
  if (interrupted) return stopped_by_signal;
  if (std::ranges::any_of(rows, [&](const Row& row) { return is_red(row); })) return 1;
  const Ledger all = ledger();
  // Only a finding that the baseline knows can answer for the failures that have no row.
  if (all.count(Verdict::fail) > 0 && all.count(Verdict::fail) == unlisted.count(Verdict::fail)) return 1;
  if (strict && all.count(Verdict::inconclusive) + all.count(Verdict::unsupported) > 0) return 1;
  const bool is_empty_shard = shard && all.total() == all.empty_passes && selected > 0;
  return all.count(Verdict::pass) + all.count(Verdict::fail) > all.empty_passes || is_empty_shard ? 0 : 3;
}

void Report::put_in_order() {
  std::stable_sort(rows.begin(), rows.end(),
                   [](const Row& a, const Row& b) { return a.position < b.position; });
  const auto key = [](const InputError& error) {
    return std::tuple(error.file, error.line, error.key, std::string(error.what()));
  };
  std::sort(errors.begin(), errors.end(),
            [&](const InputError& a, const InputError& b) { return key(a) < key(b); });
  errors.erase(std::unique(errors.begin(), errors.end(),
                           [&](const InputError& a, const InputError& b) { return key(a) == key(b); }),
               errors.end());
}

}  // namespace gradcheck
