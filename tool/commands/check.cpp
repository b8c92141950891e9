#include "checkers/check.h"

#include "tool/commands/commands.h"
#include "tool/publish.h"
#include "tool/selection.h"
#include "tool/terminal.h"

namespace gradcheck {
namespace {

Outcome check_job(const Job& job, const Selection& selection, Target& target, const CheckOptions& options) {
  const Clock::time_point began = Clock::now();
  const Case made = selection.make(job);
  const Seconds making = Clock::now() - began;
  Outcome outcome = check(made, target, options);
  outcome.seconds += making.count();
  if (outcome.verdict != Verdict::pass) outcome.rerun = selection.rerun(job, outcome);
  for (Finding& finding : outcome.findings) finding.witness.reset();  // It holds whole tensors.
  outcome.earlier.clear();
  return outcome;
}

/// Checks every job. Whatever ends the run early, the report holds what had finished.
void check_all(const Selection& selection, Targets& targets, const Settings& settings, Report& report) {
  StatusLine status;
  std::mutex mutex;
  Index done = 0;
  Index failed = 0;
  CheckOptions options = settings.options;
  options.on_progress = [&](const std::string& progress) {
    const std::lock_guard lock(mutex);
    status.update(
        [&] { return fmt::format("case {} of {}, {}", done + 1, selection.jobs.size(), progress); });
  };
  options.on_notice = [&](const std::string& notice) { status.say(notice); };
  report.rows.reserve(selection.jobs.size());
  const auto check_one = [&](Index k) {
    throw_if_interrupted();
    const Job& job = selection.jobs[k];
    std::optional<InputError> error;
    const auto refuse = [&](const std::string& cause) {
      error.emplace(job.spec.name + ": " + cause, job.spec.source.line(), "",
                    job.spec.file ? *job.spec.file : "");
    };
    Outcome outcome;
    try {
      const std::optional<Outcome> left = selection.left_to_its_framework(job);
      outcome = left ? *left : check_job(job, selection, targets.mine(), options);
    } catch (const InputError& caught) {
      error = caught;
    } catch (const OpError& caught) {
      refuse(caught.what());
    } catch (const std::bad_alloc&) {
      refuse("the memory limit of this process was reached; use a smaller case, or a lower -j");
    }
    const std::lock_guard lock(mutex);
    ++done;
    failed += static_cast<Index>(error || outcome.verdict == Verdict::fail);
    if (error) report.errors.push_back(*error);
    if (!error) report.rows.push_back({std::move(outcome), job.position});
    status.update([&] {
      return fmt::format("{} cases, {} failed", progress_bar(done, std::ssize(selection.jobs)), failed);
    });
  };
  run_for(report, settings, [&] { targets.for_each_case(std::ssize(selection.jobs), check_one); });
}

}  // namespace

int run_check(const Settings& settings) {
  Targets targets(settings);
  const Selection selection(settings, targets);
  Report report;
  report.target_name = targets.info().name;
  report.target_version = targets.info().version;
  report.run_id = selection.run_id;
  report.selected = selection.total;
  report.paths = settings.paths;
  report.shard = settings.shard;
  report.errors = selection.errors;
  report.notes = selection.notes;
  check_all(selection, targets, settings, report);
  return publish(std::move(report), settings);
}

}  // namespace gradcheck
