#include "checkers/targets/plugin/plugin_worker.h"

#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <csignal>
#include <filesystem>

#include "checkers/io/files.h"
#include "checkers/targets/plugin/crash_report.h"
#include "checkers/targets/plugin/kernel_target.h"
#include "checkers/targets/process/wire.h"

namespace gradcheck {
namespace {

bool receive_exactly(void* bytes, std::size_t count) {
  return count == 0 ||
         recv(wire::worker_descriptor, bytes, count, MSG_WAITALL) == static_cast<ssize_t>(count);
}

std::optional<wire::Frame> receive() {
  std::array<std::uint64_t, 2> lengths{};
  if (!receive_exactly(lengths.data(), sizeof lengths)) return std::nullopt;
  wire::Frame frame{std::string(lengths[0], '\0'), {std::string(lengths[1], '\0')}};
  if (!receive_exactly(frame.header.data(), lengths[0]) ||
      !receive_exactly(frame.payload.bytes.data(), lengths[1]))
    return std::nullopt;
  return frame;
}

void send(const wire::Frame& frame) {
  const std::array<std::uint64_t, 2> lengths{frame.header.size(), frame.payload.bytes.size()};
  const std::string head =
      std::string(reinterpret_cast<const char*>(lengths.data()), sizeof lengths) + frame.header;
  write_to_descriptor(wire::worker_descriptor, head, "the channel");
  write_to_descriptor(wire::worker_descriptor, frame.payload.bytes, "the channel");
}

Plugin open_plugin(const std::string& library) {
  // Absolute, so that a bare file name is not looked for among the system's libraries.
  void* const handle = dlopen(std::filesystem::absolute(library).c_str(), RTLD_NOW);
  if (handle == nullptr) throw TargetUnavailable(dlerror());
  void* const entry = dlsym(handle, "gradcheck_get_plugin");
  if (entry == nullptr) throw TargetUnavailable(library + " does not define gradcheck_get_plugin()");
  report_crashes_in(entry);
  void* const traits = dlsym(handle, "gradcheck_get_traits");
  return {reinterpret_cast<decltype(&gradcheck_get_plugin)>(entry)(),
          traits != nullptr ? reinterpret_cast<decltype(&gradcheck_get_traits)>(traits)() : nullptr,
          std::filesystem::path(library).filename().string()};
}

}  // namespace

int run_plugin_worker(const std::string& library, const std::string& wide_library) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A kernel that hangs would never notice the tool's end.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  try {
    // First, so that crash reports name the functions of the other.
    const std::optional<Plugin> wide =
        wide_library.empty() ? std::nullopt : std::optional(open_plugin(wide_library));
    KernelTarget target(open_plugin(library), {Placement::after_guard, Placement::before_guard});
    if (wide) target.add_oracles(KernelTarget(*wide, {}));
    send(wire::encode_hello(target.info()));
    Case loaded;
    while (const std::optional<wire::Frame> request = receive()) send(wire::serve(*request, target, loaded));
  } catch (const TargetUnavailable& error) {
    send(wire::encode_refusal(error.what()));
  }
  return 0;
}

}  // namespace gradcheck
