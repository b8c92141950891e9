#pragma once

#include "tool/settings.h"

// Each returns the exit code, and throws InputError or TargetUnavailable for exit code 2.
namespace gradcheck {

int run_check(const Settings& settings);
int run_eval(const Settings& settings);
int run_fuzz(const Settings& settings);
int run_audit(const Settings& settings);
int run_shrink(const Settings& settings);
int run_repro(const Settings& settings);
int run_ops(const Settings& settings);
int run_watch(const Settings& settings);
int run_step(const Settings& settings);
int run_merge(const Settings& settings);

}  // namespace gradcheck
