#include "checkers/targets/process/process_target.h"

#include "checkers/io/binary_tensor.h"
#include "checkers/targets/history.h"
#include "checkers/targets/process/stacked_queries.h"

namespace gradcheck {
namespace {

/// Importing a framework from a cold disk takes long, and is no case's fault.
constexpr Seconds start_up_time(180);

std::size_t payload_bytes(const Query& query) {
  std::size_t bytes = 0;
  for (const Edit& edit : query.point) bytes += packed_size(edit.indices) + packed_size(edit.values);
  for (const Tensor& dy : query.dys) bytes += packed_size(dy);
  return bytes;
}

std::size_t payload_bytes(const Answer& answer) {
  std::size_t bytes = 0;
  for (const Tensor& output : answer.outputs) bytes += packed_size(output);
  for (const Gradient& gradient : answer.gradients) bytes += packed_size(gradient.values);
  return bytes;
}

void require_fit(const std::vector<Answer>& answers, const Request& request, std::span<const Query> queries) {
  if (answers.size() != queries.size())
    throw wire::Malformed(fmt::format("{} answers to {} queries", answers.size(), queries.size()));
  if (request.order() == 0 || request.mode == Mode::pushforward) return;
  for (std::size_t k = 0; k < answers.size(); ++k) {
    const std::size_t wanted = request.wrt.size() + (request.order() == 2 ? queries[k].dys.size() : 0);
    if (!answers[k].failure && answers[k].gradients.size() != wanted)
      throw wire::Malformed(
          fmt::format("{} gradients where {} were asked for", answers[k].gradients.size(), wanted));
  }
}

Replies fitting(Replies replies, const Plan& plan) {
  if (replies.size() != plan.size())
    throw wire::Malformed(fmt::format("{} replies to {} runs", replies.size(), plan.size()));
  for (std::size_t k = 0; k < plan.size(); ++k) require_fit(replies[k], plan[k], plan[k].queries);
  return replies;
}

}  // namespace

void ProcessTarget::launch(std::shared_ptr<ChildProcess> greeted) {
  if (launch_.caller && info_) throw TargetUnavailable("the calling program cannot be started again");
  if (launch_.caller) {
    info_ = wire::decode_hello({launch_.greeting});
    child_ = launch_.caller;
    return;
  }
  const bool is_new = !greeted;
  auto child = is_new ? std::make_shared<ChildProcess>(launch_) : std::move(greeted);
  try {
    const Clock::time_point deadline = from_now(start_up_time);
    TargetInfo hello = is_new ? wire::decode_hello(child->receive(deadline)) : TargetInfo();
    if (!launch_.opening.empty()) {
      child->send({launch_.opening}, deadline);
      hello = wire::decode_hello(child->receive(deadline));
    }
    if (!info_) info_ = std::move(hello);
  } catch (const TargetLost& lost) {
    throw TargetUnavailable(fmt::format("{} before its greeting{}{}", lost.what(),
                                        lost.output.empty() ? "" : ":\n", lost.output));
  } catch (const wire::Malformed& error) {
    throw TargetUnavailable(fmt::format("its greeting breaks the protocol: {}", error.what()));
  }
  child_ = std::move(child);
  if (!is_new) return;
  cases_served_ = 0;
  const std::shared_ptr<History> old = std::exchange(history, std::make_shared<History>());
  if (old) history->standing_alone = std::move(old->standing_alone);
}

const TargetInfo& ProcessTarget::info() {
  if (!info_) launch();
  return *info_;
}

template <class Work>
auto ProcessTarget::converse(const Work& work) {
  // Held here meanwhile: after any exception the worker's state is unknown, and it is killed.
  std::shared_ptr<ChildProcess> child = std::move(child_);
  std::exception_ptr loss;
  try {
    auto result = work(*child, from_now(timeout_ + time_for_size_));
    child_ = std::move(child);
    return result;
  } catch (const wire::Malformed& error) {
    loss = std::make_exception_ptr(
        TargetLost(false, fmt::format("the worker's reply breaks the protocol: {}", error.what()), ""));
  } catch (const TargetLost& lost) {
    if (history) history->loss = lost;
    loss = std::current_exception();
  } catch (...) {
    loss = std::current_exception();
  }
  for (const std::shared_ptr<Errand>& errand : std::exchange(under_way_, {})) errand->loss = loss;
  std::rethrow_exception(loss);
}

template <class Decode>
auto ProcessTarget::exchange(const wire::Frame& frame, const Decode& decode) {
  return converse([&](ChildProcess& child, Clock::time_point deadline) {
    child.send(frame, deadline);
    return decode(child.receive(deadline));
  });
}

void ProcessTarget::open_with(std::string request) {
  launch_.opening = std::move(request);
  info_.reset();
  collect();
  if (child_) launch(std::move(child_));
}

std::string ProcessTarget::ask(const std::string& request) {
  wake();
  return exchange({request}, [](const wire::Frame& reply) { return reply.header; });
}

void ProcessTarget::wake() {
  collect();
  if (!child_) launch();
}

Loaded ProcessTarget::load(const Case& loaded) {
  wake();
  child_->clear_output();
  ++cases_served_;
  case_ = &loaded;
  constexpr Seconds for_an_element(2e-6);
  time_for_size_ = for_an_element * loaded.element_count();
  seconds_per_query_ = {};
  bytes_per_answer_ = {};
  return exchange(wire::encode_load(loaded, ChildProcess::has_cores_to_spare(), room()), wire::decode_loaded);
}

wire::Payload ProcessTarget::room(std::size_t lane) const {
  if (!info_->shares_memory) return {};
  return {.shared = child_->room_to_send(lane), .lane = lane, .is_terse = true};
}

/// As many queries as stay in the cache, and take so little of the timeout that missing it means a hang.
std::size_t ProcessTarget::batch_size(const Request& request, std::size_t first) const {
  if (request.manner.shares_graph && request.manner.companion) return request.queries.size();
  constexpr std::size_t most_bytes = std::size_t{4} << 20;
  constexpr double forward_passes_per_gradient = 16;  // A generous guess, until one has been timed.
  const double measured = seconds_per_query_[request.order()];
  const double each = measured > 0 ? measured : forward_passes_per_gradient * seconds_per_query_[0];
  std::size_t count = 1;
  for (std::size_t bytes = 0; first + count < request.queries.size(); ++count) {
    bytes += payload_bytes(request.queries[first + count]) + bytes_per_answer_[request.order()];
    if (each == 0 || bytes > most_bytes || each * static_cast<double>(count) > timeout_.count() / 16) break;
  }
  return count;
}

std::vector<Answer> ProcessTarget::run_once(const Request& request, std::span<const Query> queries) {
  return exchange(wire::encode_run(*case_, request, queries, room()), [&](const wire::Frame& reply) {
    std::vector<Answer> answers = wire::decode_answers(reply);
    require_fit(answers, request, queries);
    return answers;
  });
}

std::vector<Answer> ProcessTarget::run(const Request& request) {
  collect();
  if (!child_) load(*case_);
  std::vector<Answer> answers;
  while (answers.size() < request.queries.size()) {
    const auto queries =
        std::span(request.queries).subspan(answers.size(), batch_size(request, answers.size()));
    const Clock::time_point began = Clock::now();
    std::vector<Answer> batch;
    if (const std::optional<Request> one =
            info_->takes_plans ? stacked(*case_, request, queries) : std::nullopt)
      batch = unstacked(run_once(*one, one->queries)[0], std::ssize(queries));
    if (batch.empty()) batch = run_once(request, queries);
    bytes_per_answer_[request.order()] = payload_bytes(batch[0]);
    seconds_per_query_[request.order()] =
        Seconds(Clock::now() - began).count() / static_cast<double>(queries.size());
    std::move(batch.begin(), batch.end(), std::back_inserter(answers));
  }
  return answers;
}

void ProcessTarget::collect(std::size_t left) {
  try {
    for (; under_way_.size() > left; under_way_.pop_front()) {
      Errand& errand = *under_way_.front();
      errand.replies = converse([&](ChildProcess& child, Clock::time_point deadline) {
        return fitting(wire::decode_replies(child.receive(deadline, errand.lane)), *errand.plan);
      });
    }
  } catch (const TargetLost&) {
    return;  // The errands keep it for whoever comes for their replies.
  }
}

std::shared_ptr<ProcessTarget::Errand> ProcessTarget::send(std::shared_ptr<const Plan> plan) {
  collect(SharedMemory::lanes - 1);
  if (!child_) load(*case_);
  const bool is_busy = !under_way_.empty();
  const std::size_t lane = is_busy ? (under_way_.back()->lane + 1) % SharedMemory::lanes : 0;
  const wire::Frame frame = wire::encode_plan(*case_, *plan, room(lane));
  // Were both sides to write more than the socket holds, each would wait for the other.
  if (frame.header.size() + frame.payload.bytes.size() > small_frame_bytes) collect();
  if (!child_) return send(std::move(plan));
  try {
    return converse([&](ChildProcess& child, Clock::time_point deadline) {
      child.send(frame, deadline);
      return under_way_.emplace_back(std::make_shared<Errand>(Errand{plan, lane}));
    });
  } catch (const TargetLost&) {
    if (!is_busy) throw;
    return send(std::move(plan));  // It died of the errand before.
  }
}

Later<Replies> ProcessTarget::start(std::shared_ptr<const Plan> plan) {
  const Request& first = plan->front();
  if (!info_->takes_plans || (!first.is_tentative && batch_size(first, 0) < first.queries.size()))
    return Target::start(std::move(plan));
  const std::optional<Request> stack =
      plan->size() == 1 ? stacked(*case_, first, first.queries) : std::nullopt;
  const std::shared_ptr<Errand> errand = send(stack ? std::make_shared<const Plan>(1, *stack) : plan);
  return [this, plan, errand] {
    while (std::ranges::count(under_way_, errand) > 0) collect(under_way_.size() - 1);
    if (errand->loss) std::rethrow_exception(errand->loss);
    Replies replies = std::move(errand->replies);
    if (errand->plan == plan) return replies;
    const Request& request = plan->front();
    replies[0] = unstacked(replies[0][0], std::ssize(request.queries));
    if (replies[0].empty()) replies[0] = run(request);
    return replies;
  };
}

bool ProcessTarget::refresh() {
  if (launch_.caller || cases_served_ == 0) return false;
  under_way_.clear();
  child_.reset();
  return std::exchange(cases_served_, 0) > 1;
}

std::optional<std::string> ProcessTarget::script(const Request& request, const std::string& assertion) {
  collect();
  if (!child_) load(*case_);
  return exchange(wire::encode_script(*case_, request, assertion, room()), wire::decode_script);
}

std::string ProcessTarget::experiment(const Request& request, const std::string& question) {
  collect();
  if (!child_) load(*case_);
  return exchange(wire::encode_experiment(*case_, request, question, room()),
                  [](const wire::Frame& reply) { return reply.header; });
}

}  // namespace gradcheck
