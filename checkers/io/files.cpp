#include "checkers/io/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "checkers/interrupt.h"
#include "checkers/io/descriptor.h"
#include "checkers/io/input_error.h"

namespace gradcheck {
namespace {

[[noreturn]] void fail(const std::string& path, std::string_view action) {
  throw InputError(fmt::format("cannot {}: {}", action, std::generic_category().message(errno)), 0, "", path);
}

std::filesystem::path draft_in(const std::filesystem::path& folder) {
  return folder / fmt::format(".gradcheck-{}-{}.tmp", getpid(), syscall(SYS_gettid));
}

}  // namespace

std::string read_file(const std::string& path, std::size_t limit) {
  const Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  throw_if_interrupted();
  if (!file || fstat(file.get(), &status) != 0) fail(path, "read it");
  const auto require_within_limit = [&](std::size_t size) {
    if (size > limit)
      throw InputError(fmt::format("the file is over the size limit of {} MiB", limit >> 20), 0, "", path);
  };
  require_within_limit(status.st_size);
  std::string content;
  content.reserve(status.st_size);
  std::array<char, 1 << 16> block;  // NOLINT(*-member-init): filling it takes longer than a small file.
  while (const ssize_t count = read(file.get(), block.data(), block.size())) {
    throw_if_interrupted();
    if (count < 0) fail(path, "read it");
    require_within_limit(content.size() + count);
    content.append(block.data(), count);
  }
  return content;
}

void write_to_descriptor(int descriptor, std::string_view content, const std::string& name) {
  while (!content.empty()) {
    const ssize_t count = write(descriptor, content.data(), content.size());
    if (count < 0 && errno != EINTR) fail(name, "write");
    if (count > 0) content.remove_prefix(count);
  }
}

void require_writable_folder(const std::string& folder, const std::string& name) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  fs::path existing = fs::absolute(folder, ignored);
  while (!fs::exists(fs::symlink_status(existing, ignored)) && existing.has_relative_path())
    existing = existing.parent_path();
  // Only trying tells: root passes every test of permissions.
  const fs::path draft = draft_in(existing);
  if (!Descriptor(open(draft.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)))
    fail(name, "write");
  unlink(draft.c_str());
}

void write_file_atomically(const std::string& path, std::string_view content) {
  namespace fs = std::filesystem;
  struct stat status {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    const Descriptor stream(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!stream) fail(path, "write");
    return write_to_descriptor(stream.get(), content, path);
  }
  std::error_code ignored;  // Opening the file reports the same trouble better.
  const fs::path destination = exists ? fs::canonical(path, ignored) : fs::path(path);
  fs::create_directories(destination.parent_path(), ignored);
  const fs::path draft = draft_in(destination.parent_path());
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666));
  if (!file) fail(path, "write");
  try {
    write_to_descriptor(file.get(), content, path);
    if (exists) fchmod(file.get(), status.st_mode & 07777);
    if (fsync(file.get()) != 0 || rename(draft.c_str(), destination.c_str()) != 0) fail(path, "write");
  } catch (const InputError&) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace gradcheck
