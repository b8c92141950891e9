/* Kernels that keep state between calls. Each computes x / size. */
#define _POSIX_C_SOURCE 200809L
#include <gradcheck_plugin.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static int scale(const gradcheck_tensor* from, gradcheck_tensor* to, double factor) {
  for (int64_t i = 0; i < from->size; ++i) ((double*)to->data)[i] = ((const double*)from->data)[i] * factor;
  return GRADCHECK_OK;
}
static double share(const gradcheck_call* call) { return 1.0 / (double)call->inputs[0].size; }
static int forward(gradcheck_call* call) { return scale(call->inputs, call->outputs, share(call)); }
static int backward(gradcheck_call* call) { return scale(call->dys, call->grads, share(call)); }

/* Right: its cache follows the size. */
static int cached(gradcheck_call* call) {
  static int64_t size;
  static double factor;
  if (size != call->inputs[0].size) size = call->inputs[0].size, factor = share(call);
  return scale(call->dys, call->grads, factor);
}

static int stale(gradcheck_call* call) {
  static double factor;
  if (factor == 0) factor = share(call);
  return scale(call->dys, call->grads, factor);
}

static int brittle(gradcheck_call* call) {
  static int calls;
  if (++calls % 50 == 0) abort();
  return backward(call);
}

static int leaky(gradcheck_call* call) {
  static int handles;
  return ++handles > 300 ? gradcheck_reject(call, "out of handles") : backward(call);
}

/* Once in all processes: whoever removes the file that $ONCE names gets the signal. */
static int once(gradcheck_call* call, int number) {
  static int calls;
  if (++calls > 30 && getenv("ONCE") && remove(getenv("ONCE")) == 0) raise(number);
  return backward(call);
}
static int crashes_once(gradcheck_call* call) { return once(call, SIGSEGV); }
static int killed_once(gradcheck_call* call) { return once(call, SIGKILL); }

#define KERNEL(name) \
  { #name, forward, name, GRADCHECK_FLOAT64, GRADCHECK_INDEX_REJECT, NULL }
static const gradcheck_kernel kernels[] = {KERNEL(cached), KERNEL(stale),        KERNEL(brittle),
                                           KERNEL(leaky),  KERNEL(crashes_once), KERNEL(killed_once)};
GRADCHECK_PLUGIN(kernels)
