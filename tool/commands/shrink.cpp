#include "fuzz/shrink/shrink.h"

#include "checkers/case/case_writer.h"
#include "fuzz/repro.h"
#include "tool/commands/commands.h"
#include "tool/publish.h"
#include "tool/selection.h"

namespace gradcheck {
namespace {

Failing first_failure(const Settings& settings, Targets& targets) {
  const Selection selection(settings, targets);
  if (!selection.errors.empty()) throw InputError(selection.errors[0]);
  std::string last = "there is no case";
  for (const Job& job : selection.jobs) {
    Case made = selection.make(job);
    Outcome outcome = check(made, targets.mine(), settings.options);
    if (outcome.verdict == Verdict::fail) return {std::move(made), std::move(outcome)};
    last = fmt::format("{}: {}{}{}", outcome.name, name_of(outcome.verdict),
                       outcome.reason.empty() ? "" : ", ", outcome.reason);
  }
  throw InputError(fmt::format("no case fails on the target {} ({})", settings.target, last), 0, "",
                   settings.paths[0]);
}

}  // namespace

int run_shrink(const Settings& settings) {
  Targets targets(settings);
  Failing failing = first_failure(settings, targets);
  adapt_to_target(failing.failed, targets.info());
  failing.failed.note.clear();  // It describes the case as it was.
  emit(write_spec(shrink(std::move(failing), targets.mine(), settings.options).failed), settings);
  return 0;
}

int run_repro(const Settings& settings) {
  Targets targets(settings);
  const Failing failing = first_failure(settings, targets);
  const std::optional<std::string> script = write_repro(failing, targets.mine());
  if (!script) {
    throw InputError(failing.failed.nodes.size() > 1 && settings.target.starts_with("plugin:")
                         ? "a C file can hold one kernel call; run `gradcheck shrink` on the graph first"
                         : fmt::format("the target {} cannot write a script; the spec itself reproduces the "
                                       "fault with `gradcheck check`",
                                       settings.target));
  }
  emit(*script, settings);
  return 0;
}

}  // namespace gradcheck
