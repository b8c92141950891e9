#include "checkers/targets/process/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <map>
#include <system_error>
#include <thread>

#include "checkers/io/files.h"
#include "ops/limits.h"
#include "ops/parallel.h"

namespace gradcheck {
namespace {

/// Moves a new descriptor above those that the worker is given, so that no dup2 overwrites another.
Descriptor lifted(int number) {
  const Descriptor low(number);
  Descriptor high(number < 0 ? -1 : fcntl(number, F_DUPFD_CLOEXEC, 10));
  if (!high)
    throw TargetUnavailable("cannot open a channel to the worker: " + std::generic_category().message(errno));
  return high;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::vector<std::string> environment_for(const Launch& launch) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry);
  for (const auto& variable : launch.environment) {
    if (std::getenv(variable.first.c_str()) == nullptr)
      variables.push_back(variable.first + "=" + variable.second);
  }
  return variables;
}

/// 0 for a worker that exited.
int fatal_signal(int status, bool is_behind_a_shell) {
  constexpr int killed = 128;
  const int signal =
      WIFSIGNALED(status) ? WTERMSIG(status) : (is_behind_a_shell ? WEXITSTATUS(status) - killed : 0);
  return signal > 0 && signal < NSIG ? signal : 0;
}

/// glibc has a function for this only since 2.32, and the wheel runs on 2.28.
std::string signal_name(int signal) {
  static const std::map<int, const char*> names{
      {SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"}, {SIGILL, "ILL"},   {SIGTRAP, "TRAP"},
      {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGKILL, "KILL"}, {SIGSEGV, "SEGV"},
      {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"}, {SIGTERM, "TERM"}, {SIGUSR1, "USR1"}, {SIGUSR2, "USR2"},
      {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}, {SIGSYS, "SYS"}};
  return names.contains(signal) ? fmt::format("SIG{}", names.at(signal)) : fmt::format("signal {}", signal);
}

std::string describe_status(int status, int signal) {
  if (signal == 0) return fmt::format("the worker exited with status {}", WEXITSTATUS(status));
  return fmt::format("the worker was killed by {} ({})", signal_name(signal), strsignal(signal));
}

/// `descriptors` become the program's 0, 1, 2 and so on. A `group` of 0 starts a new one.
pid_t spawn(std::vector<std::string> command, std::vector<std::string> variables,
            const std::vector<int>& descriptors, pid_t group) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int number = 0; number < std::ssize(descriptors); ++number)
    posix_spawn_file_actions_adddup2(&actions, descriptors[number], number);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setpgroup(&attributes, group);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  pid_t pid = -1;
  const int error = posix_spawnp(&pid, command[0].c_str(), &actions, &attributes,
                                 null_terminated(command).data(), null_terminated(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw ProgramNotFound(
        fmt::format("cannot run '{}': {}", command[0], std::generic_category().message(error)));
  return pid;
}

/// The end to read from, and the end to write to.
std::pair<Descriptor, Descriptor> open_pipe() {
  std::array<int, 2> ends{-1, -1};
  Descriptor reading = lifted(pipe2(ends.data(), O_CLOEXEC) == 0 ? ends[0] : -1);
  return {std::move(reading), lifted(ends[1])};
}

int reap(pid_t pid) {
  int status = 0;
  while (pid > 0 && waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace

ChildProcess::ChildProcess(const Launch& launch) : is_behind_a_shell_(launch.is_behind_a_shell) {
  std::array<int, 2> sockets{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data());
  channel_ = lifted(sockets[0]);
  const Descriptor their_channel = lifted(sockets[1]);
  Descriptor their_output;
  std::tie(output_, their_output) = open_pipe();
  fcntl(output_.get(), F_SETFL, O_NONBLOCK);
  const Descriptor attachment = lifted(memfd_create("gradcheck-adapter", MFD_CLOEXEC));
  write_to_descriptor(attachment.get(), launch.attachment, "the adapter's source");
  lseek(attachment.get(), 0, SEEK_SET);
  const Descriptor memory = lifted(memfd_create("gradcheck-tensors", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!launch.attachment.empty()) memory_.open(memory);
  const int buffer_bytes = 4 << 20;
  for (const int socket : {channel_.get(), their_channel.get()})
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);

  // The guard reads a pipe that only this process holds open, and kills the group when that closes.
  Descriptor watched;
  std::tie(watched, lifeline_) = open_pipe();
  const Descriptor nothing = lifted(open("/dev/null", O_RDWR | O_CLOEXEC));
  guard_ = spawn({"/bin/sh", "-c", "read -r line; kill -s KILL 0"}, {},
                 {watched.get(), nothing.get(), nothing.get()}, 0);
  try {
    static_assert(wire::worker_descriptor == 3);
    pid_ = spawn(launch.command, environment_for(launch),
                 {nothing.get(), their_output.get(), their_output.get(), their_channel.get(),
                  attachment.get(), memory.get()},
                 guard_);
  } catch (const ProgramNotFound&) {
    kill_and_reap();
    throw;
  }
}

ChildProcess::ChildProcess(Descriptor channel, const Descriptor& memory) : channel_(std::move(channel)) {
  memory_.open(memory);
}

ChildProcess::~ChildProcess() { kill_and_reap(); }

bool ChildProcess::has_cores_to_spare() {
  static const int cores = available_cores();
  return 2 * Counted::alive <= cores;
}

int ChildProcess::kill_and_reap() {
  if (guard_ > 0) kill(-guard_, SIGKILL);
  if (pid_ > 0) kill(pid_, SIGKILL);   // It may have left its group,
  if (pid_ > 0) kill(-pid_, SIGKILL);  // for one of its own.
  reap(std::exchange(guard_, -1));
  return reap(std::exchange(pid_, -1));
}

bool ChildProcess::has_exited() const {
  siginfo_t info{};
  return pid_ > 0 && (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0);
}

void ChildProcess::drain_output() {
  constexpr std::size_t kept = 4000;
  std::array<char, 16384> block{};
  // Bounded, so that a worker that never stops printing still meets its deadline.
  for (int round = 0; output_ && round < 16; ++round) {
    const ssize_t count = read(output_.get(), block.data(), block.size());
    if (count == 0) output_ = Descriptor();
    if (count <= 0) return;
    output_tail_.append(block.data(), count);
    if (output_tail_.size() > kept) output_tail_.erase(0, output_tail_.size() - kept);
  }
}

void ChildProcess::clear_output() {
  drain_output();
  output_tail_.clear();
}

void ChildProcess::report_death() {
  if (pid_ <= 0) throw Interrupted();  // The caller has gone, or given up.
  // A dying process closes its descriptors a moment before its status can be read.
  const Clock::time_point patience = from_now(Seconds(2));
  while (!has_exited() && Clock::now() < patience) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const bool exited = has_exited();
  const int status = kill_and_reap();
  drain_output();
  throw_if_interrupted();
  const int signal = exited ? fatal_signal(status, is_behind_a_shell_) : 0;
  TargetLost lost(false, exited ? describe_status(status, signal) : "the worker closed its channel",
                  output_tail_);
  lost.was_killed = signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  throw TargetLost(lost);
}

bool ChildProcess::is_ready_soon(short event) {
  const Clock::time_point awake_until =
      Clock::now() + std::chrono::milliseconds(has_cores_to_spare() ? 1 : 0);
  for (pollfd channel{channel_.get(), event, 0}; Clock::now() < awake_until; std::this_thread::yield()) {
    if (poll(&channel, 1, 0) > 0) return true;
  }
  return false;
}

bool ChildProcess::has_news_within(int milliseconds) {
  throw_if_interrupted();
  pollfd channel{channel_.get(), POLLIN, 0};
  return !channel_ || is_ready_soon(POLLIN) || poll(&channel, 1, milliseconds) != 0;
}

void ChildProcess::wait_until_ready(short event, Clock::time_point deadline) {
  if (is_ready_soon(event)) return;
  while (true) {
    throw_if_interrupted();
    std::array<pollfd, 2> watched{{{channel_.get(), event, 0}, {output_.get(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), 50);
    if (watched[1].revents != 0) drain_output();
    if (watched[0].revents != 0) return;
    if (has_exited()) report_death();  // A process that it started may hold the channel open.
    if (pid_ > 0 && Clock::now() > deadline) {
      kill_and_reap();
      throw TargetLost(true, "the worker did not answer in time", output_tail_);
    }
  }
}

void ChildProcess::write_all(std::string_view bytes, Clock::time_point deadline) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(channel_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR) report_death();
    if (count < 0) wait_until_ready(POLLOUT, deadline);
    if (count > 0) bytes.remove_prefix(count);
  }
}

void ChildProcess::read_all(char* bytes, std::size_t count, Clock::time_point deadline) {
  for (std::size_t done = 0; done < count;) {
    const ssize_t got = recv(channel_.get(), bytes + done, count - done, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) report_death();
    if (got < 0) wait_until_ready(POLLIN, deadline);
    if (got > 0) done += got;
  }
}

void ChildProcess::tell(const wire::Frame& frame) {
  send(frame, Clock::time_point::max());
  --unread_replies_;
}

void ChildProcess::skip_unread_replies() {
  while (unread_replies_ > 0) receive(Clock::time_point::max());
}

void ChildProcess::send(const wire::Frame& frame, Clock::time_point deadline) {
  ++unread_replies_;
  const std::array<std::uint64_t, 2> lengths{frame.header.size(), frame.payload.bytes.size()};
  std::string head =
      std::string(reinterpret_cast<const char*>(lengths.data()), sizeof lengths) + frame.header;
  if (lengths[1] <= small_frame_bytes) return write_all(head.append(frame.payload.bytes), deadline);
  write_all(head, deadline);
  write_all(frame.payload.bytes, deadline);
}

wire::Frame ChildProcess::receive(Clock::time_point deadline, std::size_t lane) {
  throw_if_interrupted();
  std::array<std::uint64_t, 2> lengths{};
  read_all(reinterpret_cast<char*>(lengths.data()), sizeof lengths, deadline);
  if (lengths[0] > wire::max_header_bytes ||
      lengths[1] > 2 * sizeof(double) * element_limit() + wire::max_header_bytes) {
    channel_ = Descriptor();  // What follows would be taken for the next frame.
    throw wire::Malformed(fmt::format("a frame of {} + {} bytes is over the limit", lengths[0], lengths[1]));
  }
  unread_replies_ = std::max(unread_replies_ - 1, 0);
  wire::Frame frame{std::string(lengths[0], '\0'), {std::string(lengths[1], '\0'), memory_.incoming(lane)}};
  read_all(frame.header.data(), frame.header.size(), deadline);
  read_all(frame.payload.bytes.data(), frame.payload.bytes.size(), deadline);
  return frame;
}

}  // namespace gradcheck
