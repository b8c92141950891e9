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

void Findings::add_stored(Failing failing) {
  Cause cause(failing.failed, failing.outcome.findings[0]);
  const std::lock_guard lock(mutex_);
  if (failing.failed.file.empty()) write(failing);
  entries_.push_back({std::move(cause), std::move(failing), true, false});
}

void Findings::add(Failing shrunk, bool is_smallest) {
  Cause cause(shrunk.failed, shrunk.outcome.findings[0]);
  const std::lock_guard lock(mutex_);
  if (std::ranges::any_of(entries_, [&](const Entry& known) { return known.cause.is_same_as(cause); }))
    return;
  shrunk.failed.name = cause.name();
  shrunk.failed.note = summary_of(shrunk.outcome.findings[0]);
  write(shrunk);
  entries_.push_back({std::move(cause), std::move(shrunk), false, true, is_smallest});
}

void Findings::withdraw(const Entry& entry) {
  const std::lock_guard lock(mutex_);
  std::error_code already_gone;
  std::filesystem::remove(entry.failing.failed.file, already_gone);
  entries_.remove_if([&](const Entry& other) { return &other == &entry; });
}

std::vector<Cause> Findings::causes_in(const std::string& op) const {
  const std::lock_guard lock(mutex_);
  std::vector<Cause> causes;
  for (const Entry& entry : entries_) {
    if (entry.cause.op == op) causes.push_back(entry.cause);
  }
  return causes;
}

std::size_t Findings::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

}  // namespace gradcheck
