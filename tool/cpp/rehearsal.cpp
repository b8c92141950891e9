#include "tool/cpp/rehearsal.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

namespace gradcheck::inline cpp::detail {
namespace {

/// The copy has only the calling thread, so a lock that another one held is never released there.
constexpr unsigned seconds_for_a_copy = 2;

[[noreturn]] void run_in_copy(int count, const std::function<void(int)>& step, volatile int& reached) {
  alarm(seconds_for_a_copy);
  for (const int number : {SIGALRM, SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP})
    (void)std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  prctl(PR_SET_DUMPABLE, 0);
  // The caller's files, and output that it has yet to flush, are not the copy's to touch.
  for (int descriptor = 0; descriptor <= STDERR_FILENO; ++descriptor) close(descriptor);
#ifdef SYS_close_range
  syscall(SYS_close_range, 0, ~0U, 0);
#endif
  for (int k = 0; k < count; ++k) {
    reached = k;
    try {
      step(k);
    } catch (...) {
      continue;  // The real call will report it.
    }
  }
  reached = count;
  syscall(SYS_exit_group, 0);
  __builtin_unreachable();
}

}  // namespace

std::optional<Death> rehearse(int count, const std::function<void(int)>& step) {
  void* const page = mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return std::nullopt;
  volatile int& reached = *static_cast<int*>(page);
  // Unlike fork(), this runs no atfork handler, sends no SIGCHLD, and leaves nothing for the caller's wait().
  const auto copy = static_cast<pid_t>(syscall(SYS_clone, 0, 0, 0, 0, 0));
  if (copy == 0) run_in_copy(count, step, reached);
  int status = 0;
  while (copy > 0 && waitpid(copy, &status, __WALL) < 0 && errno == EINTR) {
  }
  const int last = reached;
  munmap(page, sizeof(int));
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (copy < 0 || last == count || signal == SIGALRM || signal == SIGKILL) return std::nullopt;
  return Death{last, signal != 0 ? strsignal(signal) : "exit status " + std::to_string(WEXITSTATUS(status))};
}

}  // namespace gradcheck::inline cpp::detail
