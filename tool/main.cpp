#include <map>

#include "checkers/targets/plugin/plugin_worker.h"
#include "ops/limits.h"
#include "tool/commands/commands.h"
#include "tool/destinations.h"
#include "tool/process_setup.h"
#include "tool/serve.h"
#include "tool/targets.h"
#include "tool/terminal.h"

namespace gradcheck {
namespace {

int run_command(const Settings& settings) {
  const std::map<std::string, int (*)(const Settings&)> commands{
      {"check", run_check}, {"eval", run_eval}, {"fuzz", run_fuzz},   {"shrink", run_shrink},
      {"repro", run_repro}, {"ops", run_ops},   {"merge", run_merge}, {"watch", run_watch},
      {"audit", run_audit}, {"step", run_step}};
  std::optional<InputError> failure;
  try {
    set_element_limit(settings.max_elements.value_or(default_element_limit));
    check_destinations(settings);
    return commands.at(settings.command)(settings);
  } catch (const Interrupted&) {
    return 130;
  } catch (const InputError& error) {
    failure = error;
  } catch (const TargetUnavailable& error) {
    failure.emplace(fmt::format("the target {} cannot start: {}", settings.target, error.what()));
  } catch (const std::bad_alloc&) {
    failure.emplace("the memory limit of this process was reached");
  } catch (const std::exception& error) {
    failure.emplace(error.what());
  }
  print_error(failure->located());
  return 2;
}

}  // namespace
}  // namespace gradcheck

int main(int argc, char** argv) try {
  using namespace gradcheck;
  set_up_process();
  if (argc == 4 && argv[1] == plugin_worker_argument) {
    set_element_limit(UINT32_MAX);  // The tool has applied its own limit to the case.
    return run_plugin_worker(argv[2], argv[3]);
  }
  if (argc == 3 && argv[1] == serve_argument) return serve(std::stoi(argv[2]), run_command);
  Settings settings;
  const std::optional<int> done = parse_command_line(argc, argv, settings);
  return done ? *done : run_command(settings);
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "gradcheck: error: %s\n", error.what());
  return 2;
}
