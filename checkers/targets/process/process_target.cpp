#include "checkers/targets/process/process_target.h"

#include "checkers/io/binary_tensor.h"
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

}  // namespace

void ProcessTarget::start(std::unique_ptr<ChildProcess> greeted) {
  if (launch_.caller >= 0 && info_) throw TargetUnavailable("the calling program cannot be started again");
  const bool is_new = !greeted;
  auto child = is_new ? std::make_unique<ChildProcess>(launch_) : std::move(greeted);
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
  cases_served_ = 0;
}

const TargetInfo& ProcessTarget::info() {
  if (!info_) start();
  return *info_;
}

template <class Decode>
auto ProcessTarget::exchange(const wire::Frame& frame, const Decode& decode) {
  const Clock::time_point deadline = from_now(timeout_);
  // Held here meanwhile: after any exception the worker's state is unknown, and it is killed.
  std::unique_ptr<ChildProcess> child = std::move(child_);
  try {
    child->send(frame, deadline);
    auto decoded = decode(child->receive(deadline));
    child_ = std::move(child);
    return decoded;
  } catch (const wire::Malformed& error) {
    throw TargetLost(false, fmt::format("the worker's reply breaks the protocol: {}", error.what()), "");
  }
}

void ProcessTarget::open_with(std::string request) {
  launch_.opening = std::move(request);
  info_.reset();
  if (child_) start(std::move(child_));
}

std::string ProcessTarget::ask(const std::string& request) {
  wake();
  return exchange({request}, [](const wire::Frame& reply) { return reply.header; });
}

void ProcessTarget::wake() {
  if (!child_) start();
}

Loaded ProcessTarget::load(const Case& loaded) {
  wake();
  child_->clear_output();
  ++cases_served_;
  case_ = &loaded;
  seconds_per_query_ = {};
  bytes_per_answer_ = {};
  return exchange(wire::encode_load(loaded, shared_room()), wire::decode_loaded);
}

std::span<char> ProcessTarget::shared_room() const {
  return info_->shares_memory ? child_->room_to_send() : std::span<char>();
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
  return exchange(wire::encode_run(*case_, request, queries, shared_room()), [&](const wire::Frame& reply) {
    std::vector<Answer> answers = wire::decode_answers(reply);
    require_fit(answers, request, queries);
    return answers;
  });
}

std::vector<Answer> ProcessTarget::run(const Request& request) {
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

Replies ProcessTarget::run_plan(const std::vector<Request>& plan) {
  if (!info_->takes_plans) return Target::run_plan(plan);
  if (!child_) load(*case_);
  return exchange(wire::encode_plan(*case_, plan, shared_room()), [&](const wire::Frame& reply) {
    Replies replies = wire::decode_replies(reply);
    if (replies.size() != plan.size())
      throw wire::Malformed(fmt::format("{} replies to {} runs", replies.size(), plan.size()));
    for (std::size_t k = 0; k < plan.size(); ++k) require_fit(replies[k], plan[k], plan[k].queries);
    return replies;
  });
}

bool ProcessTarget::refresh() {
  if (launch_.caller >= 0) return false;
  child_.reset();
  return std::exchange(cases_served_, 0) > 1;
}

std::optional<std::string> ProcessTarget::script(const Request& request, const std::string& assertion) {
  if (!child_) load(*case_);
  return exchange(wire::encode_script(*case_, request, assertion), wire::decode_script);
}

}  // namespace gradcheck
