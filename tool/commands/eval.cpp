#include "checkers/case/case_writer.h"
#include "checkers/check.h"
#include "tool/commands/commands.h"
#include "tool/publish.h"
#include "tool/selection.h"
#include "tool/terminal.h"

namespace gradcheck {

int run_eval(const Settings& settings) {
  Targets targets(settings);
  const Selection selection(settings, targets);
  std::vector<std::string> specs(selection.jobs.size());
  std::vector<std::optional<InputError>> failures(specs.size());
  targets.for_each_case(std::ssize(specs), [&](Index k) {
    try {
      specs[k] = write_spec(evaluate(selection.make(selection.jobs[k]), targets.mine(), settings.options));
      specs[k].pop_back();
    } catch (const InputError& error) {
      failures[k] = error;
    }
  });
  std::vector<InputError> errors = selection.errors;
  for (const std::optional<InputError>& failure : failures) {
    if (failure) errors.push_back(*failure);
  }
  if (selection.total == 0 && errors.empty()) errors.emplace_back("there is no case to evaluate");
  for (const InputError& error : errors) print_error(error.located());

  std::string text;
  for (const std::string& spec : specs) text += spec.empty() || text.empty() ? spec : ",\n" + spec;
  // With nothing to write, a file from an earlier run stays.
  if (!text.empty() || errors.empty())
    emit(selection.total == 1 && !text.empty() ? text + "\n" : "[\n" + text + "\n]\n", settings);
  return errors.empty() ? 0 : 2;
}

}  // namespace gradcheck
