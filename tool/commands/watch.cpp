#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "checkers/case/spellings.h"
#include "checkers/io/files.h"
#include "checkers/io/json.h"
#include "checkers/io/json_writer.h"
#include "tool/commands/commands.h"
#include "tool/destinations.h"
#include "tool/publish.h"
#include "tool/targets.h"
#include "tool/terminal.h"

namespace gradcheck {
namespace {

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern =
        std::filesystem::absolute(std::filesystem::temp_directory_path() / "gradcheck-XXXXXX");
    if (mkdtemp(pattern.data()) == nullptr)
      throw InputError("cannot make a temporary folder", 0, "", pattern);
    path = pattern;
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::filesystem::path path;
};

JsonOut read_op_options(const std::string& path) try {
  const Json json = parse_json(read_file(path));
  JsonOut options = JsonOut::object();
  for (const auto& [op, keys] : json.object("")) {
    check_op_options(keys, op, {"domain", "note", "leave_out", "sharded"});
    if (const Json* const leaves_out = keys.given("leave_out"))
      std::ignore = leaves_out->flag(op + ".leave_out");
    if (const Json* const sharded = keys.given("sharded")) {
      for (const Json& pattern : sharded->one_or_more(op + ".sharded"))
        std::ignore = pattern.text(op + ".sharded");
    }
    options[op] = json_attribute(keys.attribute(op));
  }
  return options;
} catch (const InputError& error) {
  throw error.in_file(path);
}

/// What the program's side needs to know, as JSON.
std::string settings_for_the_program(const Settings& settings) {
  const CheckOptions& options = settings.options;
  JsonOut flags{{"order", options.order},
                {"mode", options.full ? "full" : "auto"},
                {"seed", options.seed},
                {"timeout", options.timeout.count()}};
  if (settings.dtype) flags["dtype"] = name_of(*settings.dtype);
  if (settings.max_elements) flags["max_elements"] = *settings.max_elements;
  for (const Option& option : option_table()) {
    if (option.is_list() && !option.flag.given(settings).empty())
      flags[std::string(option.name)] = option.flag.given(settings);
  }
  return dump_compact(
      {{"flags", flags},
       {"step", settings.step.value_or(0)},
       {"home", (std::filesystem::current_path() / settings.op_options).parent_path().string()},
       {"options", settings.op_options.empty() ? JsonOut::object() : read_op_options(settings.op_options)}});
}

void unpack_package(const std::filesystem::path& folder) {
  for (const char* const bundle : {python_adapter, python_package}) {
    const Json files = parse_json(bundle);
    for (const auto& [name, source] : files.object(""))
      write_file_atomically(folder / name, source.text(name));
  }
  std::filesystem::copy_file(folder / "gradcheck/_watch/sitecustomize.py", folder / "sitecustomize.py");
}

/// Why the program failed, if it did.
std::optional<std::string> run_program(std::vector<std::string> command) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t ignored_here;
  sigemptyset(&ignored_here);
  for (const int number : {SIGPIPE, SIGXFSZ}) sigaddset(&ignored_here, number);
  posix_spawnattr_setsigdefault(&attributes, &ignored_here);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, words[0], nullptr, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0)
    throw InputError(fmt::format("cannot run '{}': {}", command[0], std::generic_category().message(error)));
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
    // Ctrl-C on a terminal reaches the program by itself.
    if (run_context().stop_signal != SIGINT || tcgetpgrp(STDERR_FILENO) != getpgrp())
      kill(pid, run_context().stop_signal);
  }
  if (WIFSIGNALED(status)) return fmt::format("the program was killed by signal {}", WTERMSIG(status));
  if (WEXITSTATUS(status) != 0) return fmt::format("the program exited with status {}", WEXITSTATUS(status));
  return std::nullopt;
}

/// A check that its process did not outlive has left a stack beside its report, unless the end came from
/// outside. Then it stays inconclusive.
void read_stacks(std::filesystem::path path, Outcome& outcome) {
  for (const FindingKind kind : {FindingKind::crash, FindingKind::timeout}) {
    path.replace_extension(name_of(kind));
    std::error_code missing;
    if (std::filesystem::file_size(path, missing) == 0 || missing) continue;
    outcome.verdict = Verdict::fail;
    outcome.reason.clear();
    outcome.findings = {{.kind = kind,
                         .message = kind == FindingKind::crash
                                        ? "the process died while this was being checked"
                                        : "the op did not return from native code, so the process was ended",
                         .traceback = read_file(path)}};
  }
}

/// Says which of the options' names matched no op, and which ops they left out.
void account_for_options(const std::filesystem::path& folder, const Settings& settings) {
  if (settings.op_options.empty()) return;
  std::set<std::string> met;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".op") met.insert(read_file(entry.path()));
  }
  const std::vector<std::string_view> names(met.begin(), met.end());
  const JsonOut options = read_op_options(settings.op_options);
  StatusLine status;
  for (const auto& [op, keys] : options.items()) {
    if (op != "*" && !met.contains(op)) {
      status.say(
          fmt::format("{}: no op named '{}' was seen{}", settings.op_options, op, did_you_mean(op, names)));
    } else if (keys.value("leave_out", false)) {
      status.say(fmt::format("{}: '{}' is left out", settings.op_options, op));
    }
  }
}

/// Several processes may have seen one case. The verdict that says most stands.
Report collect_reports(const std::filesystem::path& folder) {
  const auto weight = [](const Row& row) {
    return row.outcome.verdict == Verdict::fail ? 2 : static_cast<int>(row.outcome.verdict == Verdict::pass);
  };
  Report report;
  report.target_name = "watch";
  std::map<std::tuple<std::string, std::string, int>, Row> rows;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() != ".json") continue;
    Report part = parse_report(read_file(entry.path()));
    if (rows.empty() || part.target_name < report.target_name) {
      report.target_name = part.target_name;
      report.target_version = part.target_version;
    }
    for (Row& row : part.rows) {
      if (row.outcome.verdict == Verdict::inconclusive) read_stacks(entry.path(), row.outcome);
      Row& kept = rows.try_emplace({row.outcome.name, row.outcome.file, row.outcome.line}, row).first->second;
      if (weight(row) > weight(kept)) kept = row;
    }
  }
  for (auto& row : rows) {
    row.second.position = report.selected++;
    report.rows.push_back(std::move(row.second));
  }
  return report;
}

}  // namespace

int run_watch(const Settings& settings) {
  if (!settings.collect.empty()) {
    account_for_options(settings.collect, settings);
    return publish(collect_reports(settings.collect), settings);
  }
  protect({settings.op_options}, settings);
  const std::string program_settings = settings_for_the_program(settings);
  if (settings.prints_settings) {
    emit(program_settings, settings);
    return 0;
  }
  if (settings.paths.empty())
    throw InputError("there is no program to watch; write: gradcheck watch -- python train.py");

  const ScratchFolder scratch;
  unpack_package(scratch.path / "python");
  std::filesystem::create_directory(scratch.path / "reports");
  const char* const inherited = std::getenv("PYTHONPATH");
  const std::string path = (scratch.path / "python").string() +
                           (inherited != nullptr && *inherited != '\0' ? fmt::format(":{}", inherited) : "");
  setenv("PYTHONPATH", path.c_str(), 1);
  setenv("GRADCHECK_PROGRAM", std::filesystem::read_symlink("/proc/self/exe").c_str(), 1);
  setenv("GRADCHECK_WATCH_FOLDER", (scratch.path / "reports").c_str(), 1);
  setenv("GRADCHECK_WATCH_SETTINGS", program_settings.c_str(), 1);
  const std::optional<std::string> failure = run_program(settings.paths);

  const bool interrupted = run_context().stop_signal.exchange(0) != 0;
  if (!interrupted) account_for_options(scratch.path / "reports", settings);
  Report report = collect_reports(scratch.path / "reports");
  report.interrupted = interrupted;
  const auto is_step = [](const Row& row) { return row.outcome.op == "step"; };
  if (settings.step && !failure && !interrupted && std::ranges::none_of(report.rows, is_step)) {
    report.errors.emplace_back(
        fmt::format("the program ended before step {} of a torch optimizer", *settings.step), 0, "--step");
  }
  if (failure && !interrupted) report.errors.emplace_back(*failure);
  return publish(std::move(report), settings);
}

}  // namespace gradcheck
