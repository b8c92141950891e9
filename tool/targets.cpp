#include "tool/targets.h"

#include <fmt/ranges.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "checkers/case/spellings.h"
#include "checkers/io/json.h"
#include "checkers/targets/builtin.h"
#include "checkers/targets/process/process_target.h"
#include "ops/parallel.h"
#include "tool/destinations.h"
#include "tool/serve.h"
#include "tool/shell_command.h"
#include "tool/suite_files.h"

namespace gradcheck {
namespace {

/// One for each of the Python adapter's `frameworks` folders.
std::vector<std::string_view> python_targets() {
  constexpr std::string_view before = "\n\"gradcheck_adapter/frameworks/";
  const std::string_view bundle = python_adapter;
  std::vector<std::string_view> names;
  for (std::size_t at = 0; (at = bundle.find(before, at)) != std::string_view::npos;) {
    at += before.size();
    const std::size_t end = bundle.find_first_of("/\"", at);
    if (bundle.substr(end).starts_with("/target.py\"")) names.push_back(bundle.substr(at, end - at));
  }
  return names;
}

std::string source_in(const char* bundle, const char* file) { return parse_json(bundle).at(file).text(file); }

Launch python_launch(const Settings& settings, const std::string& name, const std::string& file) {
  Launch launch{
      {settings.python, "-u", "-c", source_in(python_adapter, "bootstrap.py"), name, settings.device, file},
      {},
      python_adapter};
  // One thread for each worker, since -j counts workers.
  for (const char* variable : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS",
                               "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"}) {
    launch.environment[variable] = "1";
  }
  launch.environment["TF_CPP_MIN_LOG_LEVEL"] = "2";
  launch.environment["TF_FORCE_GPU_ALLOW_GROWTH"] = "true";
  launch.environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false";
  launch.environment["TRITON_F32_DEFAULT"] = "ieee";
  launch.environment["MLX_ENABLE_TF32"] = "0";
  // Uninitialised results are often zero by luck; this makes glibc fill them.
  launch.environment["MALLOC_PERTURB_"] = "170";
  // As in this process: freed pages are kept, since faulting them in again costs more than most ops.
  launch.environment["MALLOC_MMAP_THRESHOLD_"] = std::to_string(32 << 20);
  launch.environment["MALLOC_TRIM_THRESHOLD_"] = std::to_string(256 << 20);
  return launch;
}

/// Nothing for the builtin target.
std::optional<Launch> launch_for(const Settings& settings) {
  if (settings.caller != nullptr) return settings.caller->launch;
  const std::size_t colon = settings.target.find(':');
  const std::string name = settings.target.substr(0, colon);
  const std::string argument = colon == std::string::npos ? "" : settings.target.substr(colon + 1);

  if (argument.empty() &&
      (colon != std::string::npos || name == "numpy" || name == "plugin" || name == "exec")) {
    throw TargetUnavailable(
        fmt::format("it needs {} after a colon", name == "exec" ? "a command" : "a file"));
  }
  if (!settings.wide.empty() && name != "plugin") throw TargetUnavailable("--wide is for a plugin");
  if (name != "builtin" && std::ranges::count(python_targets(), name) > 0)
    return python_launch(settings, name, argument);
  if (settings.device != "cpu")
    throw TargetUnavailable("it has no GPU; --device cuda is for the Python frameworks");
  if (settings.target == "builtin") return std::nullopt;
  if (name == "tfjs" || name == "tfjs-wasm") {
    return Launch{{settings.node, "-e", source_in(node_adapter, "bootstrap.js"),
                   name == "tfjs" ? "cpu" : "wasm", argument},
                  {},
                  node_adapter};
  }
  if (name == "plugin")
    return Launch{{"/proc/self/exe", std::string(plugin_worker_argument), argument, settings.wide}};
  if (name == "exec") {
    // A path with spaces in it is one word.
    std::error_code missing;
    const bool is_program =
        argument.find('/') != std::string::npos && std::filesystem::is_regular_file(argument, missing);
    if (is_program) return Launch{{argument}};
    const std::string command = replacing_the_shell(argument);
    return Launch{.command = {"/bin/sh", "-c", command}, .is_behind_a_shell = command == argument};
  }
  std::vector<std::string_view> known = python_targets();
  known.insert(known.begin(), {"builtin", "tfjs", "tfjs-wasm"});
  throw TargetUnavailable(
      fmt::format("there is no such target{} (targets: {}, FRAMEWORK:FILE, plugin:LIB.so, exec:COMMAND)",
                  did_you_mean(name, known), fmt::join(known, ", ")));
}

}  // namespace

Targets::Targets(const Settings& settings)
    : settings_(settings),
      launch_(launch_for(settings)),
      is_native_(!launch_ || (launch_->attachment.empty() && !launch_->caller)) {
  constexpr int most_framework_workers = 8;  // Each holds a whole framework in memory.
  set_thread_count(settings.jobs > 0
                       ? settings.jobs
                       : std::min(available_cores(), is_native_ ? 1024 : most_framework_workers));
  targets_.resize(thread_count());
  const Clock::time_point began = Clock::now();
  try {
    info_ = mine().info();
  } catch (const ProgramNotFound& error) {
    if (is_native_) throw;
    const bool is_node = settings.target.starts_with("tfjs");
    throw TargetUnavailable(
        error.what() +
        std::string(
            is_node ? "; install Node.js and run `npm install @tensorflow/tfjs`, or name a Node with --node"
                    : "; name a Python with --python"));
  }
  start_up_ = Clock::now() - began;
  protect(info_.files, settings);
}

Target& Targets::mine() {
  std::unique_ptr<Target>& target = targets_[thread_number()];
  if (!target && launch_) target = std::make_unique<ProcessTarget>(*launch_, settings_.options.timeout);
  if (!target) target = std::make_unique<BuiltinTarget>();
  return *target;
}

void Targets::for_each_case(Index count, const std::function<void(Index)>& body) {
  if (!launch_) return parallel_for(count, body);
  const Clock::time_point began = Clock::now();
  std::atomic<Index> next = 0;
  const auto should_wait = [&] {
    const Index taken = std::max<Index>(next, 1);
    const Seconds spent = Clock::now() - began;
    // The first cases are no guide, as they warm the framework up.
    return taken < count && (spent < start_up_ / 8 || spent * (count - taken) < start_up_ * taken);
  };
  parallel_for(std::min<Index>(count, thread_count()), [&](Index) {
    try {
      while (!targets_[thread_number()] && should_wait()) std::this_thread::sleep_for(start_up_ / 256);
      if (next < count) mine().wake();
      for (Index k = next++; k < count; k = next++) body(k);
    } catch (...) {
      next = count;
      throw;
    }
  });
}

void Targets::open_suites() {
  if (!has_adapter() || !launch_->opening.empty()) return;
  const Clock::time_point began = Clock::now();
  launch_->opening = suites_request(info_.name);
  for (const std::unique_ptr<Target>& target : targets_) {
    if (target) dynamic_cast<ProcessTarget&>(*target).open_with(launch_->opening);
  }
  info_ = mine().info();
  start_up_ += Clock::now() - began;
}

Json Targets::ask(const JsonOut& request) {
  return has_adapter() ? parse_json(dynamic_cast<ProcessTarget&>(mine()).ask(dump_compact(request))) : Json();
}

ReadOptions Targets::read_options() const {
  const Caller* const caller = settings_.caller;
  return {.seed = settings_.options.seed,
          .dtype = settings_.dtype,
          .is_user_op = [this](const std::string& op) { return info_.is_users_own(op); },
          .uses_catalogue = caller == nullptr,
          .takes_bad_patterns = settings_.bad_indices,
          .held = caller != nullptr ? &caller->tensors : nullptr};
}

}  // namespace gradcheck
