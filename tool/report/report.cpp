#include "tool/report/report.h"

#include <filesystem>
#include <tuple>

namespace gradcheck {

std::string linkable(const std::string& file) {
  if (file.empty() || file == "-") return "";
  std::error_code unknown;
  const std::filesystem::path path = std::filesystem::path(file).lexically_normal();
  const std::filesystem::path inside = path.lexically_relative(std::filesystem::current_path(unknown));
  return path.is_absolute() && !inside.empty() && *inside.begin() != ".." ? inside : path;
}

Index Report::count(Verdict verdict) const {
  return unlisted[static_cast<std::size_t>(verdict)] +
         std::ranges::count(rows, verdict, [](const Row& row) { return row.outcome.verdict; });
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
  if (strict && count(Verdict::inconclusive) + count(Verdict::unsupported) > 0) return 1;
  const bool is_empty_shard = shard && rows.empty() && unlisted == decltype(unlisted){} && selected > 0;
  return count(Verdict::pass) + count(Verdict::fail) > 0 || is_empty_shard ? 0 : 3;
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
