#pragma once

#include <string>
#include <string_view>

#include "checkers/targets/target.h"

// The messages of the worker protocol, in both directions. docs/protocol.md describes them.
namespace gradcheck::wire {

constexpr int protocol_version = 1;
constexpr int worker_descriptor = 3;
constexpr std::size_t max_header_bytes = std::size_t{64} << 20;

struct Frame {
  std::string header;
  std::string payload;
};

/// A message that breaks the protocol.
class Malformed : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The tool's side. Decoding throws Malformed, or TargetUnavailable for a worker that says it cannot start.
TargetInfo decode_hello(const Frame& frame);
Frame encode_load(const Case& loaded);
Loaded decode_loaded(const Frame& frame);
Frame encode_run(const Case& loaded, const Request& request, std::span<const Query> queries);
std::vector<Answer> decode_answers(const Frame& frame);
Frame encode_script(const Case& loaded, const Request& request, const std::string& assertion);
std::optional<std::string> decode_script(const Frame& frame);

// The side of a worker that is written against Target.
Frame encode_hello(const TargetInfo& info);
Frame encode_refusal(const std::string& reason);
/// Answers one request. `loaded` holds the case between requests.
Frame serve(const Frame& request, Target& target, Case& loaded);

}  // namespace gradcheck::wire
