#pragma once

#include <string>
#include <string_view>

#include "checkers/targets/target.h"

// The messages of the worker protocol, in both directions. docs/protocol.md describes them.
namespace gradcheck::wire {

constexpr int protocol_version = 1;
constexpr int worker_descriptor = 3;
constexpr std::size_t max_header_bytes = std::size_t{64} << 20;

/// The bytes of a frame's tensors. Large ones lie in the shared memory, as far as it has room.
struct Payload {
  std::string bytes = {};
  std::span<char> shared = {};
  std::size_t lane = 0;   ///< Which part of the shared memory that is.
  bool is_terse = false;  ///< Whether tensors are described in text, which is quicker to read than an object.
  std::size_t shared_used = 0;
};

struct Frame {
  std::string header = {};
  Payload payload = {};
};

/// A message that breaks the protocol.
class Malformed : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The tool's side. Decoding throws Malformed, or TargetUnavailable for a worker that says it cannot start.
TargetInfo decode_hello(const Frame& frame);
/// `is_brisk` asks the worker to stay awake between requests.
Frame encode_load(const Case& loaded, bool is_brisk, Payload room);
Loaded decode_loaded(const Frame& frame);
Frame encode_run(const Case& loaded, const Request& request, std::span<const Query> queries, Payload room);
std::vector<Answer> decode_answers(const Frame& frame);
Frame encode_plan(const Case& loaded, const Plan& plan, Payload room);
Replies decode_replies(const Frame& frame);
Frame encode_script(const Case& loaded, const Request& request, const std::string& assertion, Payload room);
std::optional<std::string> decode_script(const Frame& frame);
Frame encode_experiment(const Case& loaded, const Request& request, const std::string& question,
                        Payload room);

// The side of a worker that is written against Target.
Frame encode_hello(const TargetInfo& info);
Frame encode_refusal(const std::string& reason);
/// Answers one request. `loaded` holds the case between requests.
Frame serve(const Frame& request, Target& target, Case& loaded);

}  // namespace gradcheck::wire
