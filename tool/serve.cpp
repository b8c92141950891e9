#include "tool/serve.h"

#include <malloc.h>
#include <poll.h>
#include <sys/mman.h>

#include "checkers/io/files.h"
#include "checkers/targets/process/wire_format.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

constexpr Clock::time_point never = Clock::time_point::max();

class Server {
 public:
  Server(int memory, int (*run_command)(const Settings&))
      : caller_(std::make_shared<ChildProcess>(Descriptor(dup(STDIN_FILENO)), Descriptor(memory))),
        run_command_(run_command) {
    const Descriptor input(memfd_create("gradcheck-input", 0));
    if (!input || dup2(input.get(), STDIN_FILENO) < 0)
      throw std::system_error(errno, std::generic_category());
  }

  /// Throws Interrupted once the caller has gone.
  void do_next_job() {
    wait_for_a_job();
    set_element_limit(UINT32_MAX);  // The command applies its own, and says which tensor is over it.
    const wire::Frame job = caller_->receive(never);
    const JsonOut header = wire::parse_header(job);
    Caller caller{{.command = {}, .caller = caller_}, {}};
    for (const auto& tensor : header.at("tensors").items())
      caller.tensors[tensor.key()] = {wire::take_tensor(tensor.value(), job.payload),
                                      wire::is_complex(tensor.value())};
    if (header.at("serves")) caller.launch.greeting = caller_->receive(never).header;
    std::filesystem::current_path(header.at("folder").get<std::string>());
    refill(STDIN_FILENO, std::string_view(job.payload.bytes).substr(header.at("input")));
    code = run(header.at("arguments"), caller);
    (void)std::fflush(nullptr);
    caller_->skip_unread_replies();
    const JsonOut done{{"request", "done"},
                       {"code", code},
                       {"printed", written_to(STDOUT_FILENO)},
                       {"complaints", written_to(STDERR_FILENO)}};
    caller_->tell({dump_compact(done)});
  }

  int code = 0;  ///< Of the last command.

 private:
  void wait_for_a_job() {
    constexpr int milliseconds_to_keep_memory = 1000;
    if (caller_->has_news_within(milliseconds_to_keep_memory)) return;
    malloc_trim(0);
    caller_->has_news_within(-1);
  }

  static void refill(int file, std::string_view text) {
    lseek(file, 0, SEEK_SET);
    write_to_descriptor(file, text, "the input");
    if (ftruncate(file, std::ssize(text)) != 0) throw std::system_error(errno, std::generic_category());
    lseek(file, 0, SEEK_SET);
  }

  /// The next job writes over it.
  static off_t written_to(int file) {
    const off_t size = lseek(file, 0, SEEK_CUR);
    lseek(file, 0, SEEK_SET);
    return size;
  }

  int run(const std::vector<std::string>& arguments, const Caller& caller) {
    constexpr std::size_t most_remembered = 64;
    auto known = parsed_.find(arguments);
    if (known == parsed_.end()) {  // Parsing takes longer than a small check.
      std::vector<std::string> words{"gradcheck"};
      words.insert(words.end(), arguments.begin(), arguments.end());
      std::vector<char*> pointers(words.size());
      std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
      Settings settings;
      if (const auto done = parse_command_line(static_cast<int>(words.size()), pointers.data(), settings))
        return *done;
      if (parsed_.size() == most_remembered) parsed_.clear();
      known = parsed_.emplace(arguments, std::move(settings)).first;
    }
    known->second.caller = caller.launch.greeting.empty() ? nullptr : &caller;
    return run_command_(known->second);
  }

  std::shared_ptr<ChildProcess> caller_;
  int (*run_command_)(const Settings&);
  std::map<std::vector<std::string>, Settings> parsed_;
};

}  // namespace

int serve(int memory, int (*run_command)(const Settings&)) {
  Server server(memory, run_command);
  try {
    while (true) server.do_next_job();
  } catch (const Interrupted&) {
    return server.code;
  }
}

}  // namespace gradcheck
