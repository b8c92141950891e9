#include "fuzz/search/findings.h"

#include "checkers/case/case_writer.h"
#include "checkers/io/files.h"

namespace gradcheck {
namespace {

/// Op names come from specs, and must not reach outside the folder.
std::string file_stem(const std::string& name) {
  constexpr std::size_t longest = 120;
  std::string stem =
      name.size() > longest ? name.substr(0, longest - 7) + name.substr(name.size() - 7) : name;
  for (char& c : stem) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '_' && c != '+')
      c = &c == stem.data() ? '_' : '-';
  }
  return stem;
}

std::string summary_of(const Finding& finding) {
  std::string text = finding.message.substr(0, std::min<std::size_t>(finding.message.find('\n'), 240));
  if (finding.entry) {
    text += fmt::format("{}{}{} is {:.6g}, not {:.6g}", text.empty() ? "" : ": ",
                        finding.input.empty() ? "the output" : "the gradient of " + finding.input,
                        finding.entry->index.empty() ? "" : bracketed(finding.entry->index),
                        finding.entry->got, finding.entry->expected);
  }
  return fmt::format("{}: {}", name_of(finding.kind), text);
}

}  // namespace

void Findings::write(Failing& failing) const {
  Case& failed = failing.failed;
  failed.line = 1;
  // A file of that name may hold a fault that has been fixed since, which is still the user's.
  const std::string stem = file_stem(failed.name);
  std::error_code unknown;
  failed.file = (folder_ / (stem + ".json")).string();
  for (int copy = 2; std::filesystem::exists(failed.file, unknown); ++copy)
    failed.file = (folder_ / fmt::format("{}-{}.json", stem, copy)).string();
  write_file_atomically(failed.file, write_spec(failed));
  failing.outcome.name = failed.name;
  failing.outcome.file = failed.file;
  failing.outcome.line = failed.line;
}

Findings::Entry::Entry(Failing found, bool confirmed, bool smallest)
    : cause(found.failed, found.outcome),
      failing(std::move(found)),
      is_confirmed(confirmed),
      is_smallest(smallest) {
  if (!failing.outcome.findings[0].after.empty()) failing.failed.after = failing.outcome.earlier;
}

void Findings::add_stored(Failing failing) {
  const std::lock_guard lock(mutex_);
  if (failing.failed.file.empty()) write(failing);
  entries_.emplace_back(std::move(failing), true, true).is_new = false;
}

void Findings::add(Entry entry) {
  const std::lock_guard lock(mutex_);
  if (has(entry.cause)) return;
  Case& failed = entry.failing.failed;
  const auto is_taken = [&](const Entry& known) {
    return known.failing.failed.name == entry.cause.name(false);
  };
  failed.name = entry.cause.name(std::ranges::any_of(entries_, is_taken));
  failed.note = summary_of(entry.failing.outcome.findings[0]);
  write(entry.failing);
  entries_.push_back(std::move(entry));
}

void Findings::replace(const Entry& old, Entry entry) {
  const std::lock_guard lock(mutex_);
  std::error_code already_gone;
  std::filesystem::remove(old.failing.failed.file, already_gone);
  entry.largest_error = old.largest_error;
  entries_.remove_if([&](const Entry& other) { return &other == &old; });
  add(std::move(entry));
}

bool Findings::count_in(const Failing& unshrunk) {
  const Cause raw(unshrunk.failed, unshrunk.outcome);
  const std::lock_guard lock(mutex_);
  auto known = std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.cause.explains(raw); });
  if (known == entries_.end())
    known = std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.cause.resembles(raw); });
  if (known == entries_.end()) return false;
  known->largest_error = std::max(known->largest_error, error_in(unshrunk.outcome.findings[0]).value_or(0));
  return true;
}

bool Findings::has(const Cause& cause) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(entries_, [&](const Entry& known) { return known.cause.is_same_as(cause); });
}

bool Findings::explain(const Failing& unshrunk) const {
  const Cause raw(unshrunk.failed, unshrunk.outcome);
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(entries_, [&](const Entry& known) { return known.cause.explains(raw); });
}

}  // namespace gradcheck
