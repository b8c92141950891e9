#include "tool/publish.h"

#include <fcntl.h>

#include <filesystem>

#include "checkers/io/descriptor.h"
#include "checkers/io/files.h"
#include "tool/report/baseline.h"
#include "tool/terminal.h"

namespace gradcheck {
namespace {

namespace fs = std::filesystem;

bool goes_to_file(const Settings& settings) { return !settings.output.empty() && settings.output != "-"; }

void print(const std::string& text) { write_to_descriptor(STDOUT_FILENO, text, "standard output"); }

void append_step_summary(const Report& report) {
  const char* const path = std::getenv("GITHUB_STEP_SUMMARY");
  if (path == nullptr || *path == '\0') return;
  const Descriptor file(open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file) throw InputError("cannot open the step summary", 0, "", path);
  write_to_descriptor(file.get(), render_step_summary(report), path);
}

std::string render(const Report& report, const Settings& settings) {
  switch (settings.format) {
    case Format::json: return render_json(report);
    case Format::junit: return render_junit(report);
    case Format::github: return render_annotations(report);
    default:
      return render_text(report, {!goes_to_file(settings) && wants_colour(STDOUT_FILENO), settings.verbose});
  }
}

}  // namespace

void emit(const std::string& text, const Settings& settings) {
  if (goes_to_file(settings)) return write_file_atomically(settings.output, text);
  print(text);
}

void check_destinations(const Settings& settings) {
  std::error_code missing;
  const auto is_same_file = [&](const std::string& a, const std::string& b) {
    return !a.empty() && !b.empty() &&
           fs::weakly_canonical(fs::absolute(a), missing) == fs::weakly_canonical(fs::absolute(b), missing);
  };
  const bool overwrites_input = std::ranges::any_of(
      settings.paths, [&](const std::string& path) { return is_same_file(path, settings.output); });
  if (goes_to_file(settings) && (overwrites_input || is_same_file(settings.output, settings.baseline))) {
    throw InputError("--output would overwrite an input of this run", 0, "", settings.output);
  }
  if (settings.prune_baseline &&
      (settings.shard || !settings.cases.empty() || (!settings.ops.empty() && !settings.paths.empty()))) {
    throw InputError("--prune-baseline needs a whole run, without --shard, --case or an --op filter");
  }
  if (settings.baseline.empty()) return;
  if (fs::is_regular_file(settings.baseline, missing)) {
    read_baseline(settings.baseline);
  } else if (!settings.update_baseline) {
    throw InputError("there is no such baseline; create it with --update-baseline", 0, "", settings.baseline);
  }
}

int publish(Report report, const Settings& settings) {
  report.strict = report.strict || settings.strict;
  report.has_timings = report.has_timings || settings.timings;
  report.put_in_order();
  const bool prune = settings.prune_baseline && !report.interrupted && report.errors.empty();
  if (!settings.baseline.empty()) {
    std::error_code missing;
    Baseline baseline =
        fs::is_regular_file(settings.baseline, missing) ? read_baseline(settings.baseline) : Baseline();
    if (settings.update_baseline) baseline.update(report, prune);
    baseline.compare(report);
  }
  for (const InputError& error : report.errors) print_error(error.located());
  emit(render(report, settings), settings);
  if (goes_to_file(settings)) print(render_text(report, {wants_colour(STDOUT_FILENO), settings.verbose}));
  if (settings.format == Format::github) append_step_summary(report);
  // Last, so that a report that could not be written leaves the old baseline.
  if (settings.update_baseline) update_baseline_file(settings.baseline, report, prune);
  return report.exit_code();
}

}  // namespace gradcheck
