#include "checkers/targets/plugin/abort_trap.h"

#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <string_view>

namespace gradcheck {
namespace {

thread_local sigjmp_buf* abort_landing = nullptr;
struct sigaction displaced_abort_action;

_Unwind_Reason_Code look_for_memory_check(_Unwind_Context* context, void* is_found) {
  constexpr std::array<std::string_view, 8> checkers{"stack_chk_fail", "chk_fail", "fortify_fail", "free",
                                                     "cfree",          "malloc",   "calloc",       "realloc"};
  Dl_info frame{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (dladdr(reinterpret_cast<void*>(_Unwind_GetIP(context) - 1), &frame) == 0 || frame.dli_sname == nullptr)
    return _URC_NO_REASON;
  std::string_view name = frame.dli_sname;
  if (name.starts_with("__libc_")) name.remove_prefix(std::strlen("__libc_"));
  if (name.starts_with("__")) name.remove_prefix(2);
  if (std::ranges::count(checkers, name) == 0) return _URC_NO_REASON;
  *static_cast<bool*>(is_found) = true;
  return _URC_END_OF_STACK;
}

void on_abort(int signal) {
  bool memory_is_broken = false;
  _Unwind_Backtrace(look_for_memory_check, &memory_is_broken);
  if (abort_landing != nullptr && !memory_is_broken) siglongjmp(*abort_landing, 1);
  sigaction(signal, &displaced_abort_action, nullptr);
  raise(signal);
}

class AbortTrap {
 public:
  explicit AbortTrap(sigjmp_buf& landing) {
    abort_landing = &landing;
    struct sigaction action {};
    action.sa_handler = on_abort;
    action.sa_flags = SA_NODEFER;
    sigaction(SIGABRT, &action, &displaced_abort_action);
  }
  ~AbortTrap() {
    sigaction(SIGABRT, &displaced_abort_action, nullptr);
    abort_landing = nullptr;
  }
  AbortTrap(const AbortTrap&) = delete;
  AbortTrap& operator=(const AbortTrap&) = delete;
};

}  // namespace

std::optional<int> call_trapping_abort(gradcheck_function function, gradcheck_call* call) {
  sigjmp_buf landing;
  const AbortTrap trap(landing);
  if (sigsetjmp(landing, 1) != 0) return std::nullopt;
  return function(call);
}

}  // namespace gradcheck
