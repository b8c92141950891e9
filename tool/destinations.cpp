#include "tool/destinations.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "checkers/io/files.h"
#include "tool/report/baseline.h"
#include "tool/shell_command.h"

namespace gradcheck {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code missing;
  return !a.empty() && !b.empty() &&
         (fs::equivalent(a, b, missing) ||
          fs::weakly_canonical(fs::absolute(a), missing) == fs::weakly_canonical(fs::absolute(b), missing));
}

/// A terminal or a pipe can be read and written at once, and loses nothing.
bool may_lose_a_file(const Settings& settings) {
  std::error_code missing;
  return !settings.output.empty() && settings.output != "-" && !fs::is_other(settings.output, missing);
}

/// What an earlier run left in a folder of specs may be replaced.
bool holds_a_report(const std::string& path) {
  try {
    std::string bytes = read_file(path);
    if (!bytes.empty()) parse_report(std::move(bytes));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// The texts under "file" keys, those in a sweep included.
void collect_tensor_files(const Json& json, bool is_file, std::vector<std::string>& names) {
  if (json.is_text() && is_file) names.push_back(json.text(""));
  if (json.is_array()) {
    for (const Json& item : json.array("")) collect_tensor_files(item, is_file, names);
  } else if (json.is_object()) {
    for (const auto& [key, value] : json.object(""))
      collect_tensor_files(value, key == "file" || key.ends_with(".file"), names);
  }
}

std::vector<std::string> files_on_the_command_line(const Settings& settings) {
  std::vector<std::string> files{settings.baseline};
  std::vector<std::string> words{settings.python, settings.node, settings.wide};
  for (const std::string& path : settings.command == "ops" ? std::vector<std::string>() : settings.paths)
    (settings.command == "watch" ? words : files).push_back(path == "-" ? "/dev/stdin" : path);
  if (const std::size_t colon = settings.target.find(':'); colon != std::string::npos) {
    const std::string argument = settings.target.substr(colon + 1);
    words.push_back(argument);
    if (settings.target.starts_with("exec:"))
      std::ranges::move(words_read_by(argument), std::back_inserter(words));
  }
  std::error_code missing;
  std::ranges::copy_if(words, std::back_inserter(files),
                       [&](const std::string& word) { return fs::exists(word, missing); });
  return files;
}

void require_writable_file(const std::string& path) {
  std::error_code missing;
  if (fs::is_directory(path, missing)) throw InputError("cannot write: this is a folder", 0, "", path);
  if (!fs::is_other(path, missing))
    require_writable_folder(fs::weakly_canonical(fs::absolute(path), missing).parent_path(), path);
}

}  // namespace

std::optional<int> descriptor_behind(const std::string& output) {
  if (output.empty() || output == "-") return STDOUT_FILENO;
  struct stat named {};
  if (stat(output.c_str(), &named) != 0) return std::nullopt;
  std::error_code unknown;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd", unknown)) {
    const int descriptor = std::stoi(entry.path().filename());
    struct stat held {};
    if (fstat(descriptor, &held) == 0 && held.st_dev == named.st_dev && held.st_ino == named.st_ino &&
        (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY)
      return descriptor;
  }
  return std::nullopt;
}

void protect(const std::vector<std::string>& files, const Settings& settings) {
  if (may_lose_a_file(settings) && std::ranges::any_of(files, [&](const std::string& file) {
        return is_same_file(file, settings.output);
      }))
    throw InputError("--output would overwrite an input of this run", 0, "", settings.output);
}

void check_destinations(const Settings& settings) {
  protect(files_on_the_command_line(settings), settings);
  if (!descriptor_behind(settings.output)) require_writable_file(settings.output);
  if (settings.command == "fuzz" || settings.command == "audit") {
    std::error_code missing;
    if (fs::exists(settings.findings, missing) && !fs::is_directory(settings.findings, missing))
      throw InputError("--findings needs a folder, and this is a file", 0, "", settings.findings);
    require_writable_folder(settings.findings, settings.findings);
  }
  if (settings.prune_baseline && (settings.shard || settings.has_filter())) {
    throw InputError("--prune-baseline needs a whole run, without --shard, --case or an --op filter");
  }
  if (settings.baseline.empty()) return;
  if (settings.update_baseline) require_writable_file(settings.baseline);
  if (std::error_code missing; fs::is_regular_file(settings.baseline, missing)) {
    read_baseline(settings.baseline);
  } else if (!settings.update_baseline) {
    throw InputError("there is no such baseline; create it with --update-baseline", 0, "", settings.baseline);
  }
}

SpecList load_protected_specs(const std::vector<std::string>& paths, const Settings& settings) {
  std::error_code missing;
  const bool replaces_a_file = may_lose_a_file(settings) && fs::exists(settings.output, missing);
  const bool is_old_report = replaces_a_file && !paths.empty() && holds_a_report(settings.output);
  SpecList list = load_specs(paths, {settings.baseline, is_old_report ? settings.output : ""});
  if (!replaces_a_file) return list;
  protect(list.files, settings);
  for (const Spec& spec : list.specs) {
    std::vector<std::string> names;
    if (spec.combination == 0) collect_tensor_files(spec.source, false, names);
    for (std::string& name : names) name = fs::path(*spec.file).parent_path() / name;
    protect(names, settings);
  }
  return list;
}

}  // namespace gradcheck
