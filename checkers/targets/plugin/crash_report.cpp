#include "checkers/targets/plugin/crash_report.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <vector>

#include "checkers/io/files.h"
#include "checkers/io/input_error.h"
#include "checkers/targets/plugin/kernel_buffer.h"

namespace gradcheck {
namespace {

struct FunctionSymbol {
  std::uintptr_t offset;
  std::uintptr_t size;
  std::string name;
};

struct WatchedLibrary {
  std::string name;
  const void* base = nullptr;
  std::vector<FunctionSymbol> functions;
};

WatchedLibrary watched_library;
std::atomic<const char*> running_kernel = nullptr;
std::atomic<const char*> running_function = nullptr;
std::atomic<bool> lacks_a_gradient = false;

/// Takes no memory, since the heap may be what the kernel broke.
template <class... Args>
void print_last_words(fmt::format_string<Args...> format, Args&&... args) {
  std::array<char, 400> line{};
  char* const end = fmt::format_to_n(line.data(), line.size() - 1, format, std::forward<Args>(args)...).out;
  *end = '\n';
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), end + 1 - line.data());
}

/// Zeros past the end of the file.
template <class Record>
Record elf_record(const std::string& file, std::size_t offset) {
  Record record{};
  if (offset <= file.size() && sizeof record <= file.size() - offset)
    std::memcpy(&record, file.data() + offset, sizeof record);
  return record;
}

std::string demangled(const char* name) {
  char* const plain =
      std::strncmp(name, "_Z", 2) == 0 ? abi::__cxa_demangle(name, nullptr, nullptr, nullptr) : nullptr;
  std::string result = plain != nullptr ? plain : name;
  std::free(plain);
  return result;
}

/// Kernels are mostly static functions, which only the file's own symbol table names.
std::vector<FunctionSymbol> functions_in(const std::string& file) {
  const auto header = elf_record<ElfW(Ehdr)>(file, 0);
  const auto section = [&](std::size_t k) {
    return elf_record<ElfW(Shdr)>(file, header.e_shoff + k * sizeof(ElfW(Shdr)));
  };
  std::vector<FunctionSymbol> functions;
  for (std::size_t k = 0; k < header.e_shnum; ++k) {
    const ElfW(Shdr) table = section(k);
    if (table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM) continue;
    const std::size_t names = section(table.sh_link).sh_offset;
    for (std::size_t at = 0; at < std::min<std::size_t>(table.sh_size, file.size());
         at += sizeof(ElfW(Sym))) {
      const auto symbol = elf_record<ElfW(Sym)>(file, table.sh_offset + at);
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size > 0 &&
          names + symbol.st_name < file.size())
        functions.push_back(
            {symbol.st_value, symbol.st_size, demangled(file.c_str() + names + symbol.st_name)});
    }
  }
  return functions;
}

_Unwind_Reason_Code print_frame(_Unwind_Context* context, void* frames_left) {
  int is_exact = 0;
  const std::uintptr_t next = _Unwind_GetIPInfo(context, &is_exact);
  const std::uintptr_t address = is_exact != 0 ? next : next - 1;  // A return address lies after its call.
  Dl_info found{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (dladdr(reinterpret_cast<void*>(address), &found) == 0 || found.dli_fbase != watched_library.base)
    return _URC_NO_REASON;
  const std::uintptr_t offset = address - reinterpret_cast<std::uintptr_t>(found.dli_fbase);
  std::string_view name = "a function without a symbol";
  for (const FunctionSymbol& function : watched_library.functions) {
    if (offset - function.offset < function.size) name = function.name;
  }
  print_last_words("  at {} ({}+{:#x})", name, watched_library.name, offset);
  return --*static_cast<int*>(frames_left) > 0 ? _URC_NO_REASON : _URC_END_OF_STACK;
}

void on_fatal_signal(int signal, siginfo_t* details, void* /*context*/) {
  const bool has_address = (signal == SIGSEGV || signal == SIGBUS) && details->si_code != SI_KERNEL;
  report_stray_access(has_address ? details->si_addr : nullptr, has_address);
  int frames_left = 12;
  _Unwind_Backtrace(print_frame, &frames_left);
  raise(signal);
}

}  // namespace

RunningKernel::RunningKernel(const char* kernel, const char* function, bool has_null_gradient) {
  lacks_a_gradient = has_null_gradient;
  running_function = function;
  running_kernel = kernel;
}

RunningKernel::~RunningKernel() { running_kernel = nullptr; }

void report_stray_access(const void* address, bool has_address) {
  const char* const kernel = running_kernel;
  if (kernel == nullptr) return;
  print_last_words("in the {} function of the kernel {}", running_function.load(), kernel);
  if (lacks_a_gradient && reinterpret_cast<std::uintptr_t>(address) < std::uintptr_t{1} << 30 && has_address)
    print_last_words(
        "it used a null pointer: a gradient that is not wanted has null for its data; test for that, or "
        "declare GRADCHECK_WRITES_ALL_GRADIENTS");
  const auto* const at = static_cast<const char*>(address);
  const KernelBuffer* const buffer = at != nullptr ? KernelBuffer::nearest_to(at) : nullptr;
  if (buffer == nullptr) return;
  if (buffer->lead > 0) {
    return print_last_words(
        "it missed the rows that the indices name in {}{}: byte {}, where they start at byte {}, as when an "
        "offset is kept in 32 bits",
        buffer->label.role, buffer->label.name, at - (buffer->data() - buffer->lead), buffer->lead);
  }
  const bool is_before = at < buffer->data();
  print_last_words("it {} {}{}: byte {} of a buffer of {} bytes", is_before ? "underran" : "overran",
                   buffer->label.role, buffer->label.name, at - buffer->data(), buffer->size());
}

void report_crashes_in(const void* code) {
  Dl_info found{};
  if (dladdr(code, &found) == 0) return;
  const std::string path = found.dli_fname;
  watched_library = {path.substr(path.rfind('/') + 1), found.dli_fbase, {}};
  try {
    watched_library.functions = functions_in(read_file(path));
  } catch (const InputError&) {
    watched_library.functions.clear();  // Offsets alone still serve addr2line.
  }
  // A stack of its own, for a kernel that has used up or overwritten the other.
  static std::array<char, 1 << 17> spare_stack;
  const stack_t stack{spare_stack.data(), 0, spare_stack.size()};
  sigaltstack(&stack, nullptr);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) {
    struct sigaction action {};
    // A sanitizer's own handler says more.
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_sigaction = on_fatal_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_NODEFER;
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace gradcheck
