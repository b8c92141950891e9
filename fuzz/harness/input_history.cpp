#include "fuzz/harness/input_history.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <cstring>
#include <filesystem>

#include "checkers/interrupt.h"
#include "checkers/io/descriptor.h"
#include "checkers/io/files.h"
#include "checkers/targets/history.h"

namespace gradcheck {
namespace {

constexpr std::string_view sequence_line = "after\n";

struct InputLog {
  static constexpr std::size_t first = 32;
  static constexpr std::size_t latest = 4096;
  struct Slot {
    std::uint16_t size;
    std::array<char, 2048> bytes;
  };

  static std::size_t place_of(std::size_t number) {
    return number < first ? number : first + (number - first) % latest;
  }

  std::size_t count;
  std::array<Slot, first + latest> slots;
};

/// Null if the file cannot be had.
InputLog* map_log(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file || ftruncate(file.get(), sizeof(InputLog)) != 0) return nullptr;
  void* const memory = mmap(nullptr, sizeof(InputLog), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  return memory == MAP_FAILED ? nullptr
                              : static_cast<InputLog*>(memory);  // NOLINT(performance-no-int-to-ptr)
}

/// Those of the process that died of this input, without the input itself.
std::vector<std::string> inputs_before(const std::string& last) {
  const char* const folder = std::getenv("GRADCHECK_HISTORY");
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder != nullptr ? folder : "", missing)) {
    const InputLog* const log = entry.path().extension() == ".inputs" ? map_log(entry.path()) : nullptr;
    std::vector<std::string> inputs;
    for (std::size_t k = 0; log != nullptr && k < log->count; ++k) {
      if (k == InputLog::first) k = std::max(k + InputLog::latest, log->count) - InputLog::latest;
      const InputLog::Slot& slot = log->slots[InputLog::place_of(k)];
      inputs.emplace_back(slot.bytes.data(), std::min<std::size_t>(slot.size, slot.bytes.size()));
    }
    if (!inputs.empty() && inputs.back() == last) return {inputs.begin(), inputs.end() - 1};
  }
  return {};
}

bool dies_of(const std::string& input, void (*run)(Bytes)) {
  constexpr unsigned patience = 60;
  const pid_t child = fork();
  if (child == 0) {
    const Descriptor nothing(open("/dev/null", O_WRONLY));
    dup2(nothing.get(), STDOUT_FILENO);
    dup2(nothing.get(), STDERR_FILENO);
    alarm(patience);
    run({reinterpret_cast<const std::uint8_t*>(input.data()), input.size()});
    std::_Exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM);
}

std::string as_sequence(std::vector<std::string> inputs, const std::string& last) {
  inputs.push_back(last);
  std::string bytes(sequence_line);
  for (const std::string& input : inputs)
    bytes.append({static_cast<char>(input.size() % 256), static_cast<char>(input.size() / 256)})
        .append(input);
  return bytes;
}

}  // namespace

std::vector<Bytes> inputs_in(Bytes input) {
  if (!std::string_view(reinterpret_cast<const char*>(input.data()), input.size()).starts_with(sequence_line))
    return {input};
  std::vector<Bytes> inputs;
  for (input = input.subspan(sequence_line.size()); input.size() >= 2;
       input = input.subspan(2 + inputs.back().size()))
    inputs.push_back(input.subspan(2, std::min<std::size_t>(input[0] + 256 * input[1], input.size() - 2)));
  return inputs;
}

void remember_input(Bytes input) {
  static const char* const folder = std::getenv("GRADCHECK_HISTORY");
  static InputLog* const log =
      folder != nullptr ? map_log(fmt::format("{}/{}.inputs", folder, getpid())) : nullptr;
  if (log == nullptr) return;
  InputLog::Slot& slot = log->slots[InputLog::place_of(log->count++)];
  slot.size = static_cast<std::uint16_t>(std::min(input.size(), slot.bytes.size()));
  std::copy_n(input.begin(), slot.size, slot.bytes.begin());
}

void recall_inputs(const std::string& artifact, void (*run)(Bytes)) {
  const std::string last = read_file(artifact);
  if (dies_of(last, run)) return;
  const std::vector<std::string> history = inputs_before(last);
  if (!dies_of(as_sequence(history, last), run)) {
    fmt::print(stderr,
               "gradcheck: not repeated: a fresh process does not crash on {}, with or without the inputs "
               "before it\n",
               artifact);
    return;
  }
  const Clock::time_point deadline = from_now(Seconds(30));
  const std::vector<std::string> needed = fewest(history, [&](const std::vector<std::string>& earlier) {
    return Clock::now() < deadline && dies_of(as_sequence(earlier, last), run);
  });
  write_file_atomically(artifact, as_sequence(needed, last));
  fmt::print(stderr,
             "gradcheck: the crash needs {} earlier inputs in the same process; {} now holds them too\n",
             needed.size(), artifact);
}

}  // namespace gradcheck
