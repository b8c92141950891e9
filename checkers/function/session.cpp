#include "checkers/function/session.h"

namespace gradcheck {
namespace {

/// A float input of a user's op that is not differentiated, such as a running mean.
bool is_buffer(const Case& checked, const std::string& name) {
  const auto input = std::ranges::find(checked.input_names, name) - checked.input_names.begin();
  return !checked.has_reference() && input < std::ssize(checked.inputs) && checked.inputs[input].is_float() &&
         std::ranges::count(checked.wrt, input) == 0;
}

}  // namespace

Session::Session(Target& target, const CheckOptions& options)
    : target_(target), allowed_(options.timeout), deadline_(options.deadline) {
  target.wake();
  restart_clock();
}

Loaded Session::load(const Case& loaded) {
  try {
    loaded_ = &loaded;
    return target_.load(loaded);
  } catch (const TargetLost& lost) {
    throw CutShort{lost, witness_of({})};
  }
}

void Session::watch_clock(Index calls) {
  throw_if_interrupted();
  const Clock::time_point now = Clock::now();
  if (now > deadline_ || (now > timeout_ && (!has_open_mismatch || (overtime_calls_ -= calls) < 0)))
    throw CutShort{.after_mismatch = has_open_mismatch};
}

void Session::watch_inputs(const Request& request, std::size_t query, const Answer& answer) {
  for (const std::string& input : answer.declared_writes) declared_writes.insert(input);
  if (!answer.other_meaning.empty()) other_meaning = answer.other_meaning;
  if (!answer.complex_outputs.empty() && request.queries[query].point.empty())
    complex_outputs = answer.complex_outputs;
  for (const std::string& input : answer.mutated) {
    const bool by_forward =
        request.mode == Mode::values || std::ranges::count(answer.mutated_by_forward, input) > 0;
    if (by_forward && is_buffer(*loaded_, input)) written_buffers.insert(input);
    if (mutation || loaded_->overwrites.contains(input) || written_buffers.contains(input)) continue;
    const bool is_users = info().runs_users_op(*loaded_);
    CallFailed write{{.kind = Failure::Kind::overwrote_input,
                      .message = fmt::format(
                          "{} overwrote {}{}", stage_of(by_forward ? Mode::values : request.mode), input,
                          is_users ? R"(; if that is on purpose, name it in the spec's "overwrites")" : ""),
                      .input = input},
                     witness_of(request, query)};
    if (is_users) throw CallFailed(std::move(write));
    mutation = std::move(write);
  }
}

std::vector<Answer> Session::run(const Case& loaded, Request request) {
  request.complex_outputs = complex_outputs;
  watch_clock(std::ssize(request.queries));
  if (loaded_ != &loaded) load(loaded);
  (request.mode == Mode::values ? forward_calls : gradient_calls) += std::ssize(request.queries);
  std::vector<Answer> answers;
  try {
    answers = target_.run(request);
  } catch (const TargetLost& lost) {
    throw CutShort{lost, witness_of(request), has_open_mismatch};
  }
  for (std::size_t k = 0; k < answers.size(); ++k) watch_inputs(request, k, answers[k]);
  return answers;
}

}  // namespace gradcheck
