#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "checkers/interrupt.h"
#include "checkers/io/descriptor.h"
#include "checkers/targets/process/wire.h"

namespace gradcheck {

struct Launch {
  std::vector<std::string> command;
  /// Variables to set unless the user has set them.
  std::map<std::string, std::string> environment = {};
  /// Readable by the worker on descriptor 4.
  std::string attachment = {};
  /// The shell then reports the worker's death by signal N as the status 128 + N.
  bool is_behind_a_shell = false;
  /// In place of a command: an inherited socket, on which the program that started this one is the worker.
  int caller = -1;
  /// A request that follows the greeting, and whose reply takes its place.
  std::string opening = {};
};

/// A worker in a process group of its own, which dies with this object, and with this process however that
/// ends. Sending and receiving throw TargetLost if it dies or misses the deadline, and Interrupted after
/// Ctrl-C.
class ChildProcess {
 public:
  explicit ChildProcess(const Launch& launch);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  void send(const wire::Frame& frame, Clock::time_point deadline);
  wire::Frame receive(Clock::time_point deadline);
  /// Forgets what the worker has printed so far.
  void clear_output();

 private:
  void write_all(std::string_view bytes, Clock::time_point deadline);
  void read_all(char* bytes, std::size_t count, Clock::time_point deadline);
  void wait_until_ready(short event, Clock::time_point deadline);
  void drain_output();
  [[nodiscard]] bool has_exited() const;
  int kill_and_reap();
  [[noreturn]] void report_death();

  pid_t pid_ = -1;
  pid_t guard_ = -1;  ///< It leads the group.
  bool is_behind_a_shell_;
  Descriptor lifeline_;
  Descriptor channel_;
  Descriptor output_;
  std::string output_tail_;
};

}  // namespace gradcheck
