#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "checkers/interrupt.h"
#include "checkers/io/descriptor.h"
#include "checkers/targets/process/shared_memory.h"
#include "checkers/targets/process/wire.h"

namespace gradcheck {

class ChildProcess;

struct Launch {
  std::vector<std::string> command;
  /// Variables to set unless the user has set them.
  std::map<std::string, std::string> environment = {};
  /// Readable by the worker on descriptor 4.
  std::string attachment = {};
  /// The shell then reports the worker's death by signal N as the status 128 + N.
  bool is_behind_a_shell = false;
  /// In place of a command: the program that started this one is the worker, and has greeted with this.
  std::shared_ptr<ChildProcess> caller = nullptr;
  std::string greeting = {};
  /// A request that follows the greeting, and whose reply takes its place.
  std::string opening = {};
};

/// A frame up to this size goes in one piece, and fits in the socket while the worker is busy.
constexpr std::size_t small_frame_bytes = std::size_t{64} << 10;

/// A worker in a process group of its own, which dies with this object, and with this process however that
/// ends. Sending and receiving throw TargetLost if it dies or misses the deadline, and Interrupted after
/// Ctrl-C.
class ChildProcess {
 public:
  explicit ChildProcess(const Launch& launch);
  /// The program that started this one, on its socket and with its memfd. It has no deadline.
  ChildProcess(Descriptor channel, const Descriptor& memory);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  void send(const wire::Frame& frame, Clock::time_point deadline);
  /// A frame that gets no reply.
  void tell(const wire::Frame& frame);
  void skip_unread_replies();
  /// Waits so long, or without end if that is negative.
  bool has_news_within(int milliseconds);
  wire::Frame receive(Clock::time_point deadline, std::size_t lane = 0);
  [[nodiscard]] std::span<char> room_to_send(std::size_t lane) const { return memory_.outgoing(lane); }
  /// Whether every worker and its thread can have a core each. Neither then goes to sleep at once when it
  /// waits, since waking takes longer than a small op.
  [[nodiscard]] static bool has_cores_to_spare();
  /// Forgets what the worker has printed so far.
  void clear_output();

 private:
  void write_all(std::string_view bytes, Clock::time_point deadline);
  void read_all(char* bytes, std::size_t count, Clock::time_point deadline);
  bool is_ready_soon(short event);
  void wait_until_ready(short event, Clock::time_point deadline);
  void drain_output();
  [[nodiscard]] bool has_exited() const;
  int kill_and_reap();
  [[noreturn]] void report_death();

  struct Counted {
    Counted() { ++alive; }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    ~Counted() { --alive; }
    static inline std::atomic<int> alive = 0;
  };

  Counted counted_;
  pid_t pid_ = -1;
  pid_t guard_ = -1;  ///< It leads the group.
  bool is_behind_a_shell_ = false;
  int unread_replies_ = 0;
  Descriptor lifeline_;
  Descriptor channel_;
  Descriptor output_;
  SharedMemory memory_;
  std::string output_tail_;
};

}  // namespace gradcheck
