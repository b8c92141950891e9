// Fuzzes the decoders of what workers send. An input is a header, a zero byte, then the payload.
#include "checkers/function/claim.h"
#include "checkers/targets/process/wire.h"
#include "ops/limits.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace gradcheck;
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  set_element_limit(1 << 16);
  const std::size_t end = std::min(bytes.find('\0'), bytes.size());
  std::string rest = bytes.substr(std::min(end + 1, bytes.size()));
  const wire::Frame frame{bytes.substr(0, end), {rest, rest}};
  const auto attempt = [&](const auto& decode) {
    try {
      decode(frame);
    } catch (const wire::Malformed&) {
      return;
    } catch (const TargetUnavailable&) {
      return;
    }
  };
  attempt(wire::decode_hello);
  attempt(wire::decode_loaded);
  attempt(wire::decode_script);
  attempt(wire::decode_replies);
  attempt([](const wire::Frame& reply) {
    for (const Answer& answer : wire::decode_answers(reply)) {
      for (const Gradient& gradient : answer.gradients) (void)Claim(gradient, gradient.shape).dense();
    }
  });
  return 0;
}
