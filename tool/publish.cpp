#include "tool/publish.h"

#include <fcntl.h>

#include "checkers/io/descriptor.h"
#include "checkers/io/files.h"
#include "tool/destinations.h"
#include "tool/report/baseline.h"
#include "tool/report/escape.h"
#include "tool/terminal.h"

namespace gradcheck {

extern const char* const report_page;

namespace {

bool goes_to_file(const Settings& settings) { return descriptor_behind(settings.output) != STDOUT_FILENO; }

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
    case Format::html: return render_html(report, report_page);
    case Format::junit: return render_junit(report);
    case Format::github: return render_annotations(report);
    default:
      return render_text(report, {!goes_to_file(settings) && wants_colour(STDOUT_FILENO), settings.verbose});
  }
}

}  // namespace

void emit(const std::string& text, const Settings& settings) {
  const std::optional<int> descriptor = descriptor_behind(settings.output);
  if (!descriptor) return write_file_atomically(settings.output, text);
  write_to_descriptor(*descriptor, text, descriptor == STDOUT_FILENO ? "standard output" : settings.output);
}

void run_for(Report& report, const Settings& settings, const std::function<void()>& work) {
  try {
    work();
  } catch (const Interrupted&) {
    report.interrupted = true;
  } catch (const TargetUnavailable& error) {
    report.errors.emplace_back(
        fmt::format("the target {} cannot start again: {}", settings.target, error.what()));
    report.interrupted = true;
  } catch (const InputError& error) {
    report.errors.push_back(error);
    report.interrupted = true;
  } catch (const std::bad_alloc&) {
    report.errors.emplace_back("the memory limit of this process was reached");
    report.interrupted = true;
  }
  // The baseline's parser would stop at the signal too.
  if (run_context().stop_signal.exchange(0) != 0) report.interrupted = true;
}

int publish(Report report, const Settings& settings) {
  report.strict = report.strict || settings.strict;
  report.has_timings = report.has_timings || settings.timings;
  for (const Way way : optional_ways) {
    if (settings.options.ways.includes(way) && report.unlisted.total() > 0) report.unlisted_ways.insert(way);
  }
  if (settings.command != "merge") report.is_whole = !settings.has_filter();
  report.put_in_order();
  const bool prune =
      settings.prune_baseline && !report.interrupted && report.errors.empty() && report.selected > 0;
  if (!settings.baseline.empty()) {
    Baseline baseline = read_baseline(settings.baseline);
    if (settings.update_baseline) baseline.update(report, prune);
    baseline.compare(report);
  }
  for (const InputError& error : report.errors) print_error(error.located());
  for (const std::string& note : report.notes) fmt::print(stderr, "gradcheck: note: {}\n", printable(note));
  emit(render(report, settings), settings);
  if (goes_to_file(settings)) print(render_text(report, {wants_colour(STDOUT_FILENO), settings.verbose}));
  if (settings.format == Format::github) append_step_summary(report);
  // Last, so that a report that could not be written leaves the old baseline.
  if (settings.update_baseline) update_baseline_file(settings.baseline, report, prune);
  return report.exit_code();
}

}  // namespace gradcheck
