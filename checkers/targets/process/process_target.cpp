#include "checkers/targets/process/process_target.h"

#include "checkers/io/binary_tensor.h"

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

}  // namespace

void ProcessTarget::start(std::unique_ptr<ChildProcess> greeted) {
  if (launch_.caller >= 0 && info_) throw TargetUnavailable("the calling program cannot be started again");
  const bool is_new = !greeted;
  auto child = is_new ? std::make_unique<ChildProcess>(launch_) : std::move(greeted);
  try {
    const Clock::time_point deadline = from_now(start_up_time);
    TargetInfo hello = is_new ? wire::decode_hello(child->receive(deadline)) : TargetInfo();
    if (!launch_.opening.empty()) {
      child->send({launch_.opening, ""}, deadline);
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
  return exchange({request, ""}, [](const wire::Frame& reply) { return reply.header; });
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
  bytes_per_answer_ = 0;
  return exchange(wire::encode_load(loaded), wire::decode_loaded);
}

/// As many queries as stay in the cache, and take so little of the timeout that missing it means a hang.
std::size_t ProcessTarget::batch_size(const Request& request, std::size_t first) const {
  constexpr std::size_t most_bytes = std::size_t{2} << 20;
  const double each = seconds_per_query_[request.order()];
  std::size_t count = 1;
  for (std::size_t bytes = 0; first + count < request.queries.size(); ++count) {
    bytes += payload_bytes(request.queries[first + count]) + bytes_per_answer_;
    if (each == 0 || bytes > most_bytes || each * static_cast<double>(count) > timeout_.count() / 16) break;
  }
  return count;
}

std::vector<Answer> ProcessTarget::run(const Request& request) {
  if (!child_) load(*case_);
  std::vector<Answer> answers;
  while (answers.size() < request.queries.size()) {
    const std::size_t count = batch_size(request, answers.size());
    const Clock::time_point began = Clock::now();
    const wire::Frame frame =
        wire::encode_run(*case_, request, std::span(request.queries).subspan(answers.size(), count));
    std::vector<Answer> batch = exchange(frame, [&](const wire::Frame& reply) {
      bytes_per_answer_ = reply.payload.size() / count;
      std::vector<Answer> decoded = wire::decode_answers(reply);
      if (decoded.size() != count)
        throw wire::Malformed(fmt::format("{} answers to {} queries", decoded.size(), count));
      for (std::size_t k = 0; k < count && request.order() > 0 && request.mode != Mode::pushforward; ++k) {
        const std::size_t wanted =
            request.wrt.size() + (request.order() == 2 ? request.queries[answers.size() + k].dys.size() : 0);
        if (!decoded[k].failure && decoded[k].gradients.size() != wanted) {
          throw wire::Malformed(
              fmt::format("{} gradients where {} were asked for", decoded[k].gradients.size(), wanted));
        }
      }
      return decoded;
    });
    seconds_per_query_[request.order()] = Seconds(Clock::now() - began).count() / static_cast<double>(count);
    std::move(batch.begin(), batch.end(), std::back_inserter(answers));
  }
  return answers;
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
