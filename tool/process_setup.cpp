#include "tool/process_setup.h"

#include <malloc.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>

#include "checkers/interrupt.h"

namespace gradcheck {
namespace {

cpu_set_t allowed_cores;
bool is_confined = false;
RunContext* main_context = nullptr;

/// OpenBLAS starts a thread for each core when it is loaded, before main. They would oversubscribe -j,
/// and spin forever under a memory cap. This runs earlier still, and shows it one core.
void confine_to_one_core(int /*argc*/, char** /*argv*/, char** /*environment*/) {
  const int core = sched_getcpu();
  if (core < 0 || core >= CPU_SETSIZE || sched_getaffinity(0, sizeof allowed_cores, &allowed_cores) != 0)
    return;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(core, &one);
  is_confined = sched_setaffinity(0, sizeof one, &one) == 0;
}

[[gnu::used, gnu::section(".preinit_array")]] void (*before_libraries)(int, char**,
                                                                       char**) = confine_to_one_core;

/// The first signal lets the run report what it has. Wrappers such as `timeout` send it twice, so only
/// a third gives up on that; workers die with this process either way.
void ask_to_stop(int number) {
  static std::atomic<int> count = 0;
  main_context->stop_signal = number;
  if (++count > 2) _exit(128 + number);
}

}  // namespace

void set_up_process() {
  if (is_confined) sched_setaffinity(0, sizeof allowed_cores, &allowed_cores);
  // Tensors of one size come and go all the time. Giving their pages back only to fault them in again
  // costs more than most kernels.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  mallopt(M_TOP_PAD, 4 << 20);
  // A closed pipe or a full quota is then an error from write().
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  main_context = &run_context();
  struct sigaction action {};
  action.sa_handler = ask_to_stop;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited {};
    sigaction(number, nullptr, &inherited);
    if (number != SIGHUP || inherited.sa_handler != SIG_IGN)
      sigaction(number, &action, nullptr);  // nohup stays in force.
  }
}

}  // namespace gradcheck
