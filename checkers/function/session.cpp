#include "checkers/function/session.h"

#include "checkers/io/input_error.h"

namespace gradcheck {
namespace {

constexpr Seconds slow_case(2);

/// A float input of a user's op that is not differentiated, such as a running mean.
bool is_buffer(const Case& checked, const std::string& name) {
  const auto input = std::ranges::find(checked.input_names, name) - checked.input_names.begin();
  return !checked.has_reference() && input < std::ssize(checked.inputs) && checked.inputs[input].is_float() &&
         std::ranges::count(checked.wrt, input) == 0;
}

bool has_thrown(const Answer& answer) {
  using enum Failure::Kind;
  return answer.failure && (answer.failure->kind == forward_threw || answer.failure->kind == gradient_threw ||
                            answer.failure->kind == no_gradient);
}

bool is_plain(const Request& request) {
  const Manner& manner = request.manner;
  return !request.queries.empty() && request.queries[0].point.empty() && request.layouts.all_contiguous() &&
         !request.is_tentative && !manner.twice && !manner.companion && !manner.transform &&
         !manner.shares_graph;
}

}  // namespace

Session::Session(Target& target, const CheckOptions& options)
    : target_(target), options_(options), allowed_(options.timeout), deadline_(options.deadline) {
  target.wake();
  began_ = Clock::now();
  restart_clock();
}

Loaded Session::load(const Case& loaded) {
  try {
    loaded_ = &loaded;
    plain_calls_.clear();
    Loaded reply = target_.load(loaded);
    if (!reply.misuse.empty()) throw InputError(reply.misuse, loaded.line, "", loaded.file);
    as_called = reply.as_called;
    return reply;
  } catch (const TargetLost& lost) {
    throw CutShort{lost, witness_of({})};
  }
}

void Session::watch_clock(Index calls) {
  throw_if_interrupted();
  const Clock::time_point now = Clock::now();
  if (now > deadline_ || (now > timeout_ && (!has_open_mismatch || (overtime_calls_ -= calls) < 0)))
    throw CutShort{.after_mismatch = has_open_mismatch};
  if (options_.on_progress && loaded_ != nullptr && now - began_ > slow_case) show_progress(now);
}

void Session::show_progress(Clock::time_point now) const {
  const Index calls = forward_calls + gradient_calls;
  const Index planned = announced_calls_;
  options_.on_progress(fmt::format("{:.0f} s, {}{} calls: {}", Seconds(now - began_).count(), calls,
                                   planned > calls ? fmt::format(" of {}", planned) : "", loaded_->name));
}

Seconds Session::time_for(Index forward, Index gradient) const {
  const auto time = [](Index calls, Index made, Clock::rep ticks) {
    return Seconds(Clock::duration(ticks)) * static_cast<double>(calls) /
           static_cast<double>(std::max<Index>(made, 1));
  };
  return time(forward, forward_calls, ticks_[0]) + time(gradient, gradient_calls, ticks_[1]);
}

void Session::announce(const std::string& work, Index forward, Index gradient) {
  announced_calls_ = forward_calls + gradient_calls + forward + gradient;
  const Seconds time = time_for(forward, gradient);
  if (!options_.on_notice || time < slow_case) return;
  options_.on_notice(fmt::format(
      "{}: {} takes {} forward and {} backward calls, about {:.0f} s{}", loaded_->name, work, forward,
      gradient, time.count(), Clock::now() + time > timeout_ ? ", which is more than --timeout leaves" : ""));
}

void Session::watch_inputs(const Request& request, std::size_t query, const Answer& answer) {
  for (const std::string& input : answer.declared_writes) declared_writes.insert(input);
  if (!answer.other_meaning.empty()) other_meaning = answer.other_meaning;
  if (!answer.notes.empty()) notes = answer.notes;
  if (!answer.doubt.empty()) doubt = answer.doubt;
  is_held = is_held || answer.is_held;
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

void Session::prepare(const Case& loaded, Request& request) {
  request.complex_outputs = complex_outputs;
  watch_clock(std::ssize(request.queries));
  if (loaded_ != &loaded) load(loaded);
  (request.mode == Mode::values ? forward_calls : gradient_calls) += std::ssize(request.queries);
}

template <class Work>
auto Session::wait_for(const Request& request, const Work& work) {
  const Clock::time_point began = Clock::now();
  try {
    auto result = work();
    ticks_[request.mode == Mode::values ? 0 : 1] += (Clock::now() - began).count();
    return result;
  } catch (const TargetLost& lost) {
    throw CutShort{lost, witness_of(request), has_open_mismatch};
  }
}

void Session::confirm_exceptions(const Request& request, std::vector<Answer>& answers) {
  // A compiler may give up on code after one failure, and a bad input is meant to throw.
  if (answers.empty() || request.manner.transform || loaded_->expect.error || info().thread_safe) return;
  if (std::ranges::none_of(answers, has_thrown)) {
    if (!plain_calls_.contains(request.mode) && !answers[0].failure && is_plain(request))
      plain_calls_.emplace(request.mode, witness_of(request)->request);
    return;
  }
  if (!info().runs_users_op(*loaded_)) return;
  Request again = request;
  again.may_batch = false;
  std::vector<std::size_t> places;
  for (std::size_t k = 0; k < answers.size(); ++k) {
    if (has_thrown(answers[k]) || request.manner.shares_graph) places.push_back(k);
  }
  again.queries.clear();
  for (const std::size_t k : places) again.queries.push_back(request.queries[k]);
  const auto report = [&](const Failure& failure, std::shared_ptr<Witness> witness) {
    if (sporadic) return;
    sporadic = assess(CallFailed{failure, std::move(witness)}).findings[0];
    sporadic->blame(Mistake::circumstance,
                    "it throws only now and then: the same call has also run without an exception");
  };
  std::vector<Answer> repeated = wait_for(again, [&] { return target_.run(again); });
  for (std::size_t k = 0; k < places.size(); ++k) {
    Answer& first = answers[places[k]];
    if (!has_thrown(first) || repeated[k].failure) continue;
    report(*first.failure, witness_of(request, places[k]));
    first = std::move(repeated[k]);
  }
  const auto plain = plain_calls_.find(request.mode);
  if (sporadic || plain == plain_calls_.end()) return;
  const Answer answer = wait_for(plain->second, [&] { return target_.run(plain->second); })[0];
  if (has_thrown(answer)) report(*answer.failure, witness_of(plain->second));
}

void Session::watch_answers(const Request& request, std::vector<Answer>& answers) {
  confirm_exceptions(request, answers);
  for (std::size_t k = 0; k < answers.size() && !request.is_tentative; ++k)
    watch_inputs(request, k, answers[k]);
}

std::vector<Answer> Session::run(const Case& loaded, Request request) {
  prepare(loaded, request);
  std::vector<Answer> answers = wait_for(request, [&] { return target_.run(request); });
  watch_answers(request, answers);
  return answers;
}

Later<Replies> Session::start(const Case& loaded, Plan plan) {
  for (Request& request : plan) prepare(loaded, request);
  const auto held = std::make_shared<const Plan>(std::move(plan));
  return [this, &loaded, held, later = wait_for(held->back(), [&] { return target_.start(held); })] {
    if (loaded_ != &loaded) load(loaded);
    Replies replies = wait_for(held->back(), later);
    for (std::size_t k = 0; k < replies.size(); ++k) watch_answers((*held)[k], replies[k]);
    return replies;
  };
}

}  // namespace gradcheck
